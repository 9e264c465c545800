"""The nuclei of one image, as a person annotated them or as a model found them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from tada.data.taxonomy import class_key
from tada.runtime.errors import TadaError


@dataclass(frozen=True, eq=False)
class Nuclei:
    """Build it with :meth:`of`, which closes the gaps in the numbers.

    Attributes:
        instances: ``(height, width)``: the number of each pixel's nucleus, from 1; 0 for none.
        labels: The class of each nucleus; None if it was outlined and given no class.
        known: ``(height, width)``: where ``instances`` holds. Elsewhere nobody looked, and a
            pixel is neither nucleus nor background.
        confidence: ``(count,)``, in a model's nuclei.
    """

    instances: np.ndarray
    labels: tuple[str | None, ...]
    known: np.ndarray
    confidence: np.ndarray | None = None

    @classmethod
    def of(
        cls,
        instances: np.ndarray,
        labels: Sequence[str | None],
        known: np.ndarray | None = None,
        confidence: np.ndarray | None = None,
    ) -> "Nuclei":
        """The nuclei that have a pixel. ``labels[i - 1]`` is the class of the number ``i``.

        Args:
            known: By default every pixel. Those of nuclei always are.
        """
        present = np.flatnonzero(np.bincount(instances.ravel(), minlength=1)[1:])
        numbers = np.zeros(len(labels) + 1, np.int32)
        numbers[present + 1] = np.arange(1, len(present) + 1)
        return cls(
            numbers[instances],
            tuple(labels[index] for index in present.tolist()),
            np.ones(instances.shape, bool) if known is None else known | (instances > 0),
            None if confidence is None else np.asarray(confidence)[present],
        )

    @property
    def count(self) -> int:
        return len(self.labels)

    @property
    def classes(self) -> list[str]:
        """Those that occur, sorted."""
        return sorted(filter(None, set(self.labels)))

    @property
    def complete(self) -> bool:
        """Whether every nucleus of the image is here."""
        return bool(self.known.all())

    @cached_property
    def areas(self) -> np.ndarray:
        """``(count,)``, in pixels."""
        return self.sums(None)

    @property
    def centres(self) -> np.ndarray:
        """``(count, 2)``: x and y of each centre of mass. The first pixel's is at (0.5, 0.5)."""
        rows, columns = np.nonzero(self.instances)
        owners = self.instances[rows, columns] - 1
        sums = [np.bincount(owners, axis + 0.5, self.count) for axis in (columns, rows)]
        return np.column_stack(sums) / self.areas[:, None]

    def sums(self, values: np.ndarray | None) -> np.ndarray:
        """``(count,)``: the sum of ``(height, width)`` values over each nucleus."""
        weights = None if values is None else values.ravel()
        return np.bincount(self.instances.ravel(), weights, self.count + 1)[1:]

    def positions(self, classes: Sequence[str]) -> np.ndarray:
        """``(count,)``: where each label stands in ``classes``; -1 if nowhere."""
        index = {class_key(name): position for position, name in enumerate(classes)}
        found = {label: index.get(class_key(label), -1) for label in set(self.labels) if label}
        return np.array([found[label] if label else -1 for label in self.labels], int)

    def class_map(self, classes: Sequence[str]) -> np.ndarray:
        """``(height, width)`` :meth:`positions`; -1 also where there is no nucleus."""
        return np.r_[-1, self.positions(classes)][self.instances]

    def crop(self, top: int, left: int, height: int, width: int) -> "Nuclei":
        window = np.s_[top : top + height, left : left + width]
        return Nuclei.of(self.instances[window], self.labels, self.known[window], self.confidence)

    def resized(self, height: int, width: int) -> "Nuclei":
        """The same nuclei on another grid, each pixel from the one under its centre."""
        if (height, width) == self.instances.shape:
            return self
        axes = zip((height, width), self.instances.shape, strict=True)
        grid = np.ix_(*((2 * np.arange(new) + 1) * old // (2 * new) for new, old in axes))
        return Nuclei.of(self.instances[grid], self.labels, self.known[grid], self.confidence)

    def only(self, kept: np.ndarray) -> "Nuclei":
        """The nuclei that the ``(count,)`` mask keeps. The pixels of the others become unknown."""
        stays = np.r_[True, kept].astype(bool)[self.instances]
        return Nuclei.of(self.instances * stays, self.labels, self.known & stays, self.confidence)


def are_several(boxes: np.ndarray, *, even_if_close: bool = False) -> bool:
    """Whether pieces with these ``(left, top, right, bottom)`` are more than one nucleus.

    One nucleus can have crumbs, or be cut in two by another that lies on it.
    """
    sides = (boxes[:, 2:] - boxes[:, :2]).max(axis=1)
    large = 3 * sides > sides.max()
    span = (boxes[large, 2:].max(axis=0) - boxes[large, :2].min(axis=0)).max()
    return bool(large.sum() > (1 if even_if_close else 3) or span > 1.5 * sides[large].sum())


def class_name(number: int, names: Mapping[int, str], path: Path) -> str | None:
    """What ``names`` calls a class's number; without any, the number. 0 is no class."""
    if number and names and number not in names:
        raise TadaError(
            f"{path} has nuclei of class {number}, which has no name. "
            f"Name every number in the config: `class_numbers: {{..., {number}: NAME}}`."
        )
    return names.get(number, str(number)) if number else None
