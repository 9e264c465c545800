"""The files below a folder."""

import os
from collections.abc import Iterator
from pathlib import Path

from tada.data.limits import MAX_SAMPLES
from tada.runtime.errors import TadaError

_SYSTEM = (".", "~$", "__MACOSX", "@eaDir", "$RECYCLE.BIN")


def walk(root: Path) -> Iterator[str]:
    """The files below ``root``, relative and sorted, without hidden ones. Links are followed."""

    def below(folder: str, prefix: str, above: frozenset[str]) -> Iterator[str]:
        if (real := os.path.realpath(folder)) in above:
            return
        for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
            if entry.name.startswith(_SYSTEM) or entry.name == "lost+found":
                continue
            if entry.is_dir():
                yield from below(entry.path, f"{prefix}{entry.name}/", above | {real})
            elif entry.is_file() or entry.is_symlink():
                yield prefix + entry.name

    for count, name in enumerate(below(str(root), "", frozenset())):
        if count == MAX_SAMPLES:
            raise TadaError(f"{root} holds more than {MAX_SAMPLES:,} files. Use a part of it.")
        yield name
