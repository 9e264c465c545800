"""Headless Chromium for the tests of pages."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager

import pytest
from playwright.sync_api import Browser, Page, sync_playwright

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


@contextmanager
def chromium() -> Iterator[Browser]:
    """The system's Chromium. Without one, the test is skipped."""
    executable = shutil.which("chromium") or pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=QUIET)


@contextmanager
def visit(browser: Browser, url: str) -> Iterator[Page]:
    """Open a page, and fail if a script of it fails or it asks for anything outside ``url``."""
    faults: list[object] = []
    with browser.new_page() as page:
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda sent: sent.url.startswith(url) or faults.append(sent.url))
        page.goto(url)
        yield page
    assert not faults


def settle(page: Page) -> None:
    """Wait until the labelling page takes keys again."""
    page.wait_for_selector("body[aria-busy=false]")


def press(page: Page, key: str) -> None:
    settle(page)
    page.keyboard.press(key)
    settle(page)


def type_class(page: Page, name: str) -> None:
    press(page, "n")
    page.keyboard.type(name)
    page.keyboard.press("Enter")
