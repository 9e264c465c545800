"""What the three commands share at the terminal: errors without tracebacks, progress bars."""

import atexit
import gc
import os
import sys
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, nullcontext
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from tada.runtime.errors import TadaError

SECONDS_BETWEEN_LINES = 5

T = TypeVar("T")

console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
"""Results. Markup is off, so that users' class names and paths stay text."""

notices = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
"""Progress, warnings and errors."""


def run_command(command: Callable[[], object]) -> None:
    """Run a command line, and turn faults that the user can mend into a message and status 1."""
    # Torch and its like leave a million objects. Searching them for garbage, again and again while
    # they load and once more at the exit, would add three seconds to a command.
    gc.set_threshold(700, 10, 100)
    atexit.register(gc.freeze)
    try:
        command()
    except (TadaError, OSError) as error:
        sys.exit(f"Error: {explain(error)}")


def explain(error: TadaError | OSError) -> str:
    if isinstance(error, TadaError):
        return str(error)
    place = f"{os.fsdecode(error.filename)}: " if error.filename else ""
    return f"{place}{error.strerror or error}."


@contextmanager
def progress(description: str, total: int | None) -> Iterator[Callable[[int], None]]:
    """Yield the function that advances a bar, or off a terminal prints a line now and then."""
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
    )
    bar = Progress(*columns, console=notices, transient=True, disable=not notices.is_terminal)
    task, done, printed = bar.add_task(description, total=total), 0, time.monotonic()

    def advance(steps: int) -> None:
        nonlocal done, printed
        bar.advance(task, steps)
        done += steps
        if bar.disable and time.monotonic() - printed > SECONDS_BETWEEN_LINES:
            notices.print(f"{description}: {done:,}" + (f" of {total:,}" if total else ""))
            printed = time.monotonic()

    with nullcontext() if bar.disable else bar:
        yield advance


def tracked(description: str, items: Collection[T]) -> Iterator[T]:
    """The items, with a :func:`progress` bar."""
    with progress(description, len(items)) as advance:
        for item in items:
            yield item
            advance(1)
