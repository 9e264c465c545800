"""Finding the file that a cell of a table means."""

import filecmp
import os
import re
import unicodedata
from collections import defaultdict
from functools import cached_property
from pathlib import Path

from tada.data.kinds import FEATURES, SUFFIXES, suffix
from tada.data.listing import walk
from tada.data.taxonomy import class_key
from tada.runtime.errors import TadaError

_WINDOWS_ROOT = re.compile(r"[A-Za-z]:[\\/]|\\\\")


class Locator:
    """Resolves paths from ``root``, also as they were typed on another system.

    Args:
        search: Look for a bare file name anywhere below ``root``. A name without an extension,
            such as HAM10000's ``ISIC_0027419``, is always looked for.
    """

    def __init__(self, root: Path, *, search: bool) -> None:
        self._root = root.absolute()
        self._search = search
        self._listings: dict[str, dict[str, str]] = {}

    def find(self, cell: str, place: str) -> Path:
        """The file; or, if there is none, where it was expected."""
        text = cell.replace("\\", "/")
        expected = self._root / (os.path.expanduser(text) if text[0] == "~" else text)  # noqa: PTH111
        if os.path.isfile(expected):  # noqa: PTH113 (Path.is_file raises on an overlong name)
            return expected
        parts = [part for part in text.split("/") if part not in ("", ".")]
        # Of a path on a Windows drive, the longest tail that exists below the root.
        starts = range(1, len(parts)) if _WINDOWS_ROOT.match(cell) else range(1)
        for start in starts:
            if found := self._follow("/" if cell[0] == "/" else str(self._root), parts[start:]):
                return found
        if len(parts) == 1 and (self._search or suffix(text) not in SUFFIXES):
            return self._by_name(text, place) or expected
        return expected

    def _follow(self, path: str, parts: list[str]) -> Path | None:
        """Descend regardless of case and of how accents are composed, like Windows and macOS."""
        for part in parts:
            listing = self._listing(path)
            if (name := listing.get(part) or listing.get(_folded(part))) is None:
                return None
            path = f"{path}/{name}"
        return Path(path)

    def _listing(self, folder: str) -> dict[str, str]:
        if folder not in self._listings:
            try:
                names = sorted(os.listdir(folder))  # noqa: PTH208
            except OSError:
                names = []
            exact = {name: name for name in [*names, ".."]}
            self._listings[folder] = {_folded(name): name for name in names} | exact
        return self._listings[folder]

    def _by_name(self, name: str, place: str) -> Path | None:
        if not (found := self._names.get(_folded(name)) or self._names.get(f"/{class_key(name)}")):
            return None
        first, *copies = found
        for copy in copies:
            if not filecmp.cmp(first, copy, shallow=False):
                raise TadaError(f'{place}: "{name}" could be {first} or {copy}. Give its path.')
        return first

    @cached_property
    def _names(self) -> dict[str, list[Path]]:
        names = defaultdict(list)
        files = list(walk(self._root))
        kinds = SUFFIXES if any(suffix(relative) in SUFFIXES for relative in files) else FEATURES
        for relative in files:
            if suffix(relative) in kinds:
                path = self._root / relative
                names[_folded(path.name)].append(path)
                names[_folded(path.stem)].append(path)
                if path.stem.isdecimal():  # for the cell 007 that Excel has made 7
                    names[f"/{class_key(path.stem)}"].append(path)
        return names


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
