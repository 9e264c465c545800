"""Runs a command's long work in one child process, which cannot outlive the command.

The work is safe to kill at any moment, so there is no orderly shutdown. The child holds the read
end of a pipe and exits when it closes, which the system also does if the parent gets SIGKILL.
"""

import errno
import logging
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from filelock import AcquireReturnProxy, FileLock, Timeout

from tada.runtime.console import notices, run_command
from tada.runtime.errors import TadaError
from tada.runtime.logs import log_to

RESTARTS = 3
STEADY_SECONDS = 3600
"""A child that has lived this long gets its restarts back."""

_log = logging.getLogger("tada.runtime.supervision")


def supervise(module: str, *arguments: str) -> NoReturn:
    """Run ``module``, restart it if a signal kills it, and exit with its status."""
    crashes = 0
    while True:
        started = time.monotonic()
        status = _run_child([sys.executable, "-P", "-m", module, *arguments])
        if status >= 0:
            sys.exit(status)
        cause = signal.Signals(-status).name
        crashes = 1 if time.monotonic() - started > STEADY_SECONDS else crashes + 1
        if crashes > RESTARTS:
            raise TadaError(
                f"The worker was killed {crashes} times in a row, last by {cause}. SIGKILL usually "
                "means too little memory. The same command goes on from the last finished round."
            )
        notices.print(f"The worker was killed by {cause}. Starting it again.")


def _run_child(command: list[str]) -> int:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Inherited: Ctrl-C is for the parent to handle.
    with subprocess.Popen(command, stdin=subprocess.PIPE) as child:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, _stop)
        try:
            return child.wait()
        finally:
            child.kill()
            notices.show_cursor()  # The child's progress bar may have hidden it.


def _stop(number: int, _frame: object) -> NoReturn:
    notices.print("Stopped. The same command goes on from the last finished round.")
    sys.exit(128 + number)


def work_supervised(folder: Path, log_name: str, work: Callable[[], None]) -> NoReturn:
    """The child's side: do ``work`` as the only run in ``folder``, with a log in that folder."""
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    status = 0
    try:
        run_command(lambda: _work_alone(folder, log_name, work))
    except SystemExit as failure:
        _log.error("%s", str(failure.code).removeprefix("Error: "))
        status = 1
    except Exception:
        _log.exception("An unexpected error ended the run.")
        status = 1
    sys.stdout.flush()
    os._exit(status)  # Without waiting for threads that still retry a request.


def _work_alone(folder: Path, log_name: str, work: Callable[[], None]) -> None:
    try:
        log_to(folder / "logs" / log_name)
        with exclusive(folder):
            _remove_drafts(folder)
            work()
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise TadaError(
            f"Cannot write to {folder} or to its cache: {error.strerror}. Make room on the disk. "
            "The same command goes on from the last finished round."
        ) from error


def _remove_drafts(folder: Path) -> None:
    """Of ``files.replacing``, left by a kill in the folders that only runs write to."""
    for name in ("state", "packages", "logs"):
        for draft in (folder / name).glob(f".{'[0-9a-f]' * 8}.*"):
            draft.unlink()


def exclusive(folder: Path) -> AcquireReturnProxy:
    """A context in which no other run uses ``folder``."""
    try:
        # The wait lets the child of a command that was just killed finish dying.
        return _lock(folder).acquire(timeout=3)
    except Timeout:
        raise TadaError(f"{folder} is in use by a run. Stop that command first.") from None


def is_running(folder: Path) -> bool:
    try:
        with _lock(folder).acquire(blocking=False):
            return False
    except Timeout:
        return True


def _lock(folder: Path) -> FileLock:
    return FileLock(folder / ".run.lock")


def _exit_with_parent() -> NoReturn:
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)
