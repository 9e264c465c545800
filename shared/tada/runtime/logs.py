"""The log of a deployed run: on the terminal, and in files of bounded size."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from logging.handlers import RotatingFileHandler
from pathlib import Path

from tada.runtime.console import notices


class _Notices(logging.Handler):
    """Writes above a progress bar instead of through it."""

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(OSError):
            notices.print(self.format(record))


def log_to(path: Path) -> None:
    """Log TADA's progress, and the warnings of its libraries, to stderr and to ``path``."""
    path.parent.mkdir(parents=True, exist_ok=True)
    logging.raiseExceptions = False  # A full disk is reported once, by the write that matters.
    logging.basicConfig(
        format="%(asctime)s %(levelname)-7s %(message)s",
        datefmt="%Y-%m-%d %H:%M:%S%z",
        handlers=[
            _Notices(),
            RotatingFileHandler(path, maxBytes=10_000_000, backupCount=5, encoding="utf-8"),
        ],
    )
    for package in ("tada", "tada_client", "tada_server"):
        logging.getLogger(package).setLevel(logging.INFO)


@contextmanager
def warnings_as_notes() -> Iterator[None]:
    """For a run that keeps no log: show the coordinator's warnings as plain notes."""
    logger, handler = logging.getLogger("tada_server"), _Notices(logging.WARNING)
    handler.setFormatter(logging.Formatter("Note: %(message)s"))
    logger.addHandler(handler)
    propagated, logger.propagate = logger.propagate, False  # Some libraries add a root handler.
    try:
        yield
    finally:
        logger.propagate = propagated
        logger.removeHandler(handler)


def quieten_flower() -> None:
    """Keep only Flower's warnings, in this log. Call it after importing Flower."""
    flower = logging.getLogger("flwr")
    flower.handlers.clear()
    flower.setLevel(logging.WARNING)


def one_line(text: str) -> str:
    """Text from another machine, made short and harmless for a log or a terminal."""
    return "".join(character if character.isprintable() else " " for character in text[:400])
