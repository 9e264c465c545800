"""Headless Chromium and Firefox for the tests of pages."""

import json
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from playwright.sync_api import Browser, Page, sync_playwright
from websockets.sync.client import ClientConnection, connect

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


@contextmanager
def chromium() -> Iterator[Browser]:
    """The system's Chromium. Without one, the test is skipped."""
    executable = shutil.which("chromium") or pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=QUIET)


@contextmanager
def visit(browser: Browser, url: str, *, hurried: bool = True, **options) -> Iterator[Page]:
    """Open a page, and fail if a script of it fails or it asks for anything outside ``url``.

    Args:
        hurried: Let its timers end at once, which spares the pause before each answer.
    """
    faults: list[object] = []
    with browser.new_page(**options) as page:
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda sent: sent.url.startswith(url) or faults.append(sent.url))
        if hurried:
            page.add_init_script("setTimeout = ((wait) => (then) => wait(then))(setTimeout)")
        page.goto(url)
        yield page
    assert not faults


def settle(page: Page) -> None:
    """Wait until the labelling page takes answers again."""
    page.wait_for_selector("body[aria-busy=false]")


def press(page: Page, key: str) -> None:
    settle(page)
    page.keyboard.press(key)
    settle(page)


def type_class(page: Page, name: str, *, new: bool = False) -> None:
    settle(page)
    page.keyboard.type(name)
    page.keyboard.press("Enter")
    if new:
        page.click("#use-new")
    settle(page)


class Firefox:
    """One tab, driven over WebDriver BiDi, since Playwright needs a build of its own."""

    def __init__(self, socket: ClientConnection) -> None:
        self._socket = socket
        self._send("session.new", capabilities={})
        self._tab = self._send("browsingContext.create", type="tab")["context"]

    def goto(self, url: str) -> None:
        self._send("browsingContext.navigate", context=self._tab, url=url, wait="complete")

    def evaluate(self, expression: str):
        target = {"context": self._tab}
        done = self._send(
            "script.evaluate", expression=expression, target=target, awaitPromise=True
        )
        assert done["type"] == "success", done
        return done["result"].get("value")

    def text(self, selector: str) -> str:
        return self.evaluate(f"document.querySelector({selector!r}).innerText")

    def wait_for(self, selector: str) -> None:
        found = f"document.querySelector({selector!r})"
        self.evaluate(f"new Promise(done => setInterval(() => {found} && done(), 20))")

    def type(self, text: str, *, control: bool = False) -> None:
        """Real key events. A line break is Enter."""
        keys = [(kind, key) for key in text.replace("\n", "\ue006") for kind in ("Down", "Up")]
        keys = [("Down", "\ue009"), *keys, ("Up", "\ue009")] if control else keys
        self._act("key", [{"type": f"key{kind}", "value": key} for kind, key in keys])

    def click(self, selector: str) -> None:
        box = self.evaluate(
            f"JSON.stringify(document.querySelector({selector!r}).getClientRects()[0])"
        )
        box = json.loads(box)
        middle = {"x": box["x"] + box["width"] / 2, "y": box["y"] + box["height"] / 2}
        clicks = [{"type": kind, "button": 0} for kind in ("pointerDown", "pointerUp")]
        self._act("pointer", [{"type": "pointerMove", **middle}, *clicks])

    def _act(self, device: str, actions: list[dict]) -> None:
        source = {"type": device, "id": device, "actions": actions}
        self._send("input.performActions", context=self._tab, actions=[source])

    def _send(self, method: str, **params):
        self._socket.send(json.dumps({"id": 0, "method": method, "params": params}))
        reply = json.loads(self._socket.recv(timeout=120))
        assert reply["type"] == "success", reply
        return reply["result"]


@contextmanager
def firefox() -> Iterator[Firefox]:
    """The system's Firefox, unable to look up any host. Without one, the test is skipped."""
    executable = shutil.which("firefox-esr") or pytest.skip("firefox-esr is not on PATH")
    with TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        Path(profile, "user.js").write_text('user_pref("network.dns.disabled", true);')
        command = [executable, "--headless", "--profile", profile, "--remote-debugging-port", "0"]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            try:
                address = next(line for line in process.stderr if "ws://" in line).split()[-1]
                with connect(f"{address}/session", proxy=None) as socket:
                    yield Firefox(socket)
            finally:
                process.terminate()
