"""Finding the nuclei of an image of any size, a window at a time.

The image is divided into *cores*, and the model sees each core with a margin around it. A core
takes the nuclei whose centre is in it, whole, so none is cut or doubled where cores meet.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from tada.data.masks.instances import Nuclei

Segment = Callable[[np.ndarray], Nuclei]
"""A model: from ``(height, width, 3)`` bytes to nuclei."""

Read = Callable[[int, int, int, int], np.ndarray]
"""From top, left, height and width to the ``(height, width, 3)`` bytes there."""

CORE, MARGIN = 768, 96
"""Multiples of a network's stride, so that it meets a pixel in the same way in every window."""

_SLACK = 8
"""Two windows can disagree a little on a nucleus, and each place its centre in the other's core.
So a core also takes the nuclei this close to it, unless they are taken."""

_WIDENINGS = (1, 2, 4)


class Nucleus(NamedTuple):
    """One found nucleus. ``mask`` covers the box around it."""

    top: int
    left: int
    mask: np.ndarray
    label: str | None
    confidence: float

    @property
    def box(self) -> tuple[slice, slice]:
        height, width = self.mask.shape
        return np.s_[self.top : self.top + height, self.left : self.left + width]


def cores(height: int, width: int, core: int = CORE) -> list[tuple[int, int]]:
    """Top and left of each core, row by row."""
    return [(top, left) for top in range(0, height, core) for left in range(0, width, core)]


def find_nuclei(
    segment: Segment,
    read: Read,
    shape: tuple[int, int],
    wanted: Iterable[tuple[int, int]],
    *,
    core: int = CORE,
    margin: int = MARGIN,
) -> Iterator[Nucleus]:
    """The nuclei of the ``wanted`` :func:`cores`, in their order. No two share a pixel.

    Memory holds one window, and the nuclei of two rows of cores.
    """
    taken: dict[tuple[int, int], list[Nucleus]] = {}
    for corner in wanted:
        taken = {at: nuclei for at, nuclei in taken.items() if at[0] >= corner[0] - core}
        for widening in _WIDENINGS:
            start = np.maximum(np.subtract(corner, widening * margin), 0)
            end = np.minimum(np.add(corner, core + widening * margin), shape)
            found = segment(read(*start.tolist(), *(end - start).tolist()))
            offsets = found.centres[:, ::-1] + start - corner
            own = ((offsets >= -_SLACK) & (offsets < core + _SLACK)).all(axis=1)
            if not own[_cut(found.instances, start > 0, end < shape)].any():
                break
        near = (n for at, nuclei in taken.items() if abs(at[1] - corner[1]) <= core for n in nuclei)
        occupied = paint(enumerate(near, 1), start[0], start[1], found.instances.shape) > 0
        own &= 2 * found.sums(occupied) < found.areas
        rest = Nuclei.of(found.instances * ~occupied, found.labels, None, found.confidence)
        taken[corner] = list(one_by_one(rest.only(own[found.sums(~occupied) > 0]), *start.tolist()))
        yield from taken[corner]


def segment_image(
    segment: Segment, pixels: np.ndarray, *, core: int = CORE, margin: int = MARGIN
) -> Nuclei:
    """The nuclei of ``(height, width, 3)`` bytes of any size."""
    height, width = pixels.shape[:2]
    if max(height, width) <= core + 3 * margin:
        return segment(pixels)

    def read(top: int, left: int, height: int, width: int) -> np.ndarray:
        return np.ascontiguousarray(pixels[top : top + height, left : left + width])

    wanted = cores(height, width, core)
    found = list(find_nuclei(segment, read, (height, width), wanted, core=core, margin=margin))
    instances = paint(enumerate(found, 1), 0, 0, (height, width))
    confidence = np.array([nucleus.confidence for nucleus in found])
    return Nuclei.of(instances, [nucleus.label for nucleus in found], None, confidence)


def one_by_one(nuclei: Nuclei, top: int = 0, left: int = 0) -> Iterator[Nucleus]:
    """Each nucleus of a window whose corner is at ``top`` and ``left``."""
    from scipy.ndimage import find_objects

    for index, (rows, columns) in enumerate(find_objects(nuclei.instances)):
        confidence = np.nan if nuclei.confidence is None else float(nuclei.confidence[index])
        mask = nuclei.instances[rows, columns] == index + 1
        yield Nucleus(
            top + rows.start, left + columns.start, mask, nuclei.labels[index], confidence
        )


def paint(
    numbered: Iterable[tuple[int, Nucleus]], top: int, left: int, shape: tuple[int, ...]
) -> np.ndarray:
    """The instance mask of a window. The nuclei may lie partly or wholly outside it."""
    canvas = np.zeros(shape, np.int32)
    for number, nucleus in numbered:
        y, x = nucleus.top - top, nucleus.left - left
        inside = nucleus.mask[max(-y, 0) : max(shape[0] - y, 0), max(-x, 0) : max(shape[1] - x, 0)]
        if inside.size:
            canvas[max(y, 0) :, max(x, 0) :][: len(inside), : inside.shape[1]][inside] = number
    return canvas


def _cut(instances: np.ndarray, before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """The indices of the nuclei that touch a side of the window where the image goes on."""
    sides = instances[0], instances[:, 0], instances[-1], instances[:, -1]
    numbers = np.concatenate([s * open for s, open in zip(sides, (*before, *after), strict=True)])
    return numbers[numbers > 0] - 1
