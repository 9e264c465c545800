"""The files in a folder that annotate the nuclei of its images."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from os.path import commonprefix
from pathlib import Path

from tada.data.drawings import files
from tada.data.kinds import CONTACT_SHEET, LEGEND_NAME, suffix
from tada.data.sample import Masks


class Companions:
    """For ``images/a.png``: ``instances/a.*`` with ``classes/a.*``; outlines beside it; or else the
    nearest ``a.mat``, which is how CoNSeP and Lizard are laid out.

    Args:
        names: Every file below ``root``, relative to it.
    """

    def __init__(self, root: Path, names: Sequence[str]) -> None:
        self._root = root
        self._drawn: dict[str | None, list[Path]] = defaultdict(list)
        self._predicted = {_parts(name)[:2] for name in names if name.endswith(LEGEND_NAME)}
        self._matlab: dict[str, list[str]] = defaultdict(list)
        self._masks: dict[tuple[str, str, str], str] = {}
        self._namesakes: dict[str, list[str]] = defaultdict(list)
        for name in names:
            if (extension := suffix(name)) in files.SUFFIXES:
                self._drawn[files.subject(name)].append(root / name)
            elif extension == ".mat":
                self._matlab[_parts(name)[2]].append(name)
            elif "instances/" in name or "classes/" in name:
                above, folder, _ = parts = _parts(name)
                if folder in ("instances", "classes") and (root / above / "images").is_dir():
                    self._masks[parts] = name
        for name in names if self._matlab else ():
            if not self.has(name):
                self._namesakes[name.rpartition("/")[2]].append(name)

    def has(self, name: str) -> bool:
        """Whether the file is a mask, or a picture of annotations or predictions, and no image."""
        if name.endswith(CONTACT_SHEET) or self._is_predicted(name):
            return True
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
        drawn = (path for meant in files.subjects(name) for path in self._drawn.get(meant, ()))
        found = next(iter(files.readable(drawn)), None) or self._mat(name)
        return Masks(self._root / found) if found else None

    def _is_predicted(self, name: str) -> bool:
        """A mask or overlay in a folder of found nuclei, or the picture beside a slide's map."""
        if self._predicted and _parts(name)[:2] in self._predicted:
            return _parts(name)[2].endswith(("-instances", "-classes", "-overlay"))
        beside_a_map = name.endswith(".png") and name[:-4].lower() in self._drawn
        return beside_a_map and files.is_prediction(self._root / name)

    def _mat(self, name: str) -> str | None:
        """The nearest of this name, unless another image of this name is nearer to it."""
        listed = self._matlab.get(_parts(name)[2], ())
        if not (found := max(listed, key=partial(_nearness, name), default=None)):
            return None
        nearest = max(_nearness(found, other) for other in self._namesakes[name.rpartition("/")[2]])
        return found if _nearness(found, name) == nearest else None


def _nearness(name: str, other: str) -> int:
    return len(commonprefix([name, other]))  # noqa: RUF071


def _parts(name: str) -> tuple[str, str, str]:
    """What is above the file's folder, that folder, and the file's name without its extension."""
    folders, _, file = name.rpartition("/")
    above, _, folder = folders.rpartition("/")
    return above, folder, file.rpartition(".")[0]
