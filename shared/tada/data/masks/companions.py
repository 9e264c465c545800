"""The files in a folder that annotate the nuclei of its images."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from os.path import commonprefix
from pathlib import Path

from tada.data.kinds import suffix
from tada.data.sample import Masks


class Companions:
    """For ``images/a.png``: ``instances/a.*`` with ``classes/a.*``; GeoJSON beside it; or else the
    nearest ``a.mat``, which is how CoNSeP and Lizard are laid out.

    Args:
        names: Every file below ``root``, relative to it.
    """

    def __init__(self, root: Path, names: Sequence[str]) -> None:
        self._root = root
        self._drawn = {name for name in names if name.endswith(".geojson")}
        self._matlab: dict[str, list[str]] = defaultdict(list)
        self._masks: dict[tuple[str, str, str], str] = {}
        self._namesakes: dict[str, list[str]] = defaultdict(list)
        for name in names:
            if suffix(name) == ".mat":
                self._matlab[_parts(name)[2]].append(name)
            elif "instances/" in name or "classes/" in name:
                above, folder, _ = parts = _parts(name)
                if folder in ("instances", "classes") and (root / above / "images").is_dir():
                    self._masks[parts] = name
        for name in names if self._matlab else ():
            if not self.has(name):
                self._namesakes[name.rpartition("/")[2]].append(name)

    def has(self, name: str) -> bool:
        """Whether the file is a mask, or a picture with the nuclei drawn in, and so no image."""
        if not (self._masks or self._matlab):
            return False
        _, folder, stem = parts = _parts(name)
        return parts in self._masks or (folder.lower() == "overlay" and stem in self._matlab)

    def masks(self, name: str) -> Masks | None:
        if not (self._masks or self._matlab or self._drawn):
            return None
        above, _, stem = _parts(name)
        if instances := self._masks.get((above, "instances", stem)):
            classes = self._masks.get((above, "classes", stem))
            return Masks(self._root / instances, self._root / classes if classes else None)
        found = next(filter(self._drawn.__contains__, _drawings(name)), None) or self._mat(name)
        return Masks(self._root / found) if found else None

    def _mat(self, name: str) -> str | None:
        """The nearest of this name, unless another image of this name is nearer to it."""
        files = self._matlab.get(_parts(name)[2], ())
        if not (found := max(files, key=partial(_nearness, name), default=None)):
            return None
        nearest = max(_nearness(found, other) for other in self._namesakes[name.rpartition("/")[2]])
        return found if _nearness(found, name) == nearest else None


def drawing_beside(image: Path) -> Path | None:
    """For ``a.svs``, the file ``a.svs.geojson`` or else ``a.geojson``."""
    return next(filter(Path.is_file, map(image.with_name, _drawings(image.name))), None)


def _nearness(name: str, other: str) -> int:
    return len(commonprefix([name, other]))  # noqa: RUF071


def _drawings(name: str) -> tuple[str, str]:
    return f"{name}.geojson", f"{name.rpartition('.')[0] or name}.geojson"


def _parts(name: str) -> tuple[str, str, str]:
    """What is above the file's folder, that folder, and the file's name without its extension."""
    folders, _, file = name.rpartition("/")
    above, _, folder = folders.rpartition("/")
    return above, folder, file.rpartition(".")[0]
