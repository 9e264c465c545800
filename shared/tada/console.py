"""What the three commands share at the terminal: errors without tracebacks, progress bars."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from tada.errors import TadaError

console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
"""Results. Markup is off, so that users' class names and paths stay text."""

notices = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
"""Progress, warnings and errors."""


def run_command(command: Callable[[], object]) -> None:
    """Run a command line, and turn faults that the user can mend into a message and status 1."""
    try:
        command()
    except TadaError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        place = f"{os.fsdecode(error.filename)}: " if error.filename else ""
        sys.exit(f"Error: {place}{error.strerror or error}.")


@contextmanager
def progress(description: str, total: int | None) -> Iterator[Callable[[int], None]]:
    """Show a bar on a terminal, and yield the function that advances it."""
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
    )
    with Progress(
        *columns, console=notices, transient=True, disable=not notices.is_terminal
    ) as bar:
        task = bar.add_task(description, total=total)
        yield lambda steps: bar.advance(task, steps)
