"""Changing ``labels.csv`` while another page or command may be changing it too."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import BaseFileLock, FileLock

from tada.data.tables.edits import read_labels, write_labels


def labels_lock(site: Path) -> BaseFileLock:
    return FileLock(site / ".labels.lock")


@contextmanager
def editing_labels(site: Path) -> Iterator[dict[str, str]]:
    """Yield the labels as the file has them now, and save them if the block changed any."""
    with labels_lock(site):
        labels = read_labels(site)
        yield (edited := dict(labels))
        if edited != labels:
            write_labels(site, edited)
