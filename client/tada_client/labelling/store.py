"""Changing ``labels.csv`` while another page or command may be changing it too."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from tada.data.tables.edits import read_labels, write_labels


@contextmanager
def editing_labels(site: Path) -> Iterator[dict[str, str]]:
    """Yield the labels as the file has them now, and save them if the block changed any."""
    with FileLock(site / ".labels.lock"):
        labels = read_labels(site)
        yield (edited := dict(labels))
        if edited != labels:
            write_labels(site, edited)
