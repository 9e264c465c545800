"""What each open page shows, so that people who label at the same time get different images."""

import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from tada.runtime.files import write_whole

HELD_SECONDS = 120


class Showing:
    """A file for each browser tab, with the positions of its images. It is only advice."""

    def __init__(self, site: Path) -> None:
        self._folder = site / ".showing"

    def elsewhere(self, tab: str) -> set[int]:
        images: set[int] = set()
        for path in self._folder.glob("[!.]*"):
            with suppress(FileNotFoundError, ValueError):
                if time.time() - path.stat().st_mtime > HELD_SECONDS:
                    path.unlink()
                elif path.name != tab:
                    images.update(map(int, path.read_bytes().split()))
        return images

    def note(self, tab: str, images: Sequence[int]) -> None:
        write_whole(self._folder / tab, " ".join(map(str, images)))
