"""Nuclei that are outlined in GeoJSON or XML, on an image or on a slide."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tada.data.drawings import Shape, read_shapes
from tada.data.drawings.files import SUFFIXES
from tada.data.kinds import suffix
from tada.data.masks.instances import Nuclei, are_several, class_name
from tada.data.masks.outlines import fill
from tada.data.sample import Masks, Tile, UnreadableImage
from tada.data.taxonomy import class_key
from tada.runtime.console import notices

LARGEST = 400
"""The longest side of a nucleus in pixels, which is 100 microns in a scan at 40x."""


class _Shape(NamedTuple):
    """Its box is left, top, right and bottom, in whole pixels."""

    label: str
    rings: list[np.ndarray]
    box: tuple[int, int, int, int]
    by_hand: bool


class Drawing:
    """The objects of one file. Each is a nucleus, but for these areas:

    - of the class ``Region*``, in which every nucleus is outlined;
    - of another class with a star, such as ``Ignore*``, which count for nothing;
    - too large for a nucleus, or drawn around several, which say nothing.
    """

    def __init__(self, path: Path, names: Mapping[int, str], corner: tuple[int, int]) -> None:
        self._path = path
        shapes = [
            own._replace(label=class_name(int(own.label), names, path) or "")
            if own.label.isdecimal() and names
            else own
            for shape in read_shapes(path, corner)
            for own in _objects(shape)
        ]
        starred = [shape for shape in shapes if shape.label.endswith("*")]
        self._regions = [shape for shape in starred if class_key(shape.label) == "region*"]
        self._ignored = [shape for shape in starred if class_key(shape.label) != "region*"]
        self.has_regions = bool(self._regions)
        nuclei = _without_areas([shape for shape in shapes if not shape.label.endswith("*")])
        if areas := len(shapes) - len(starred) - len(nuclei):
            notices.print(
                f"Warning: {path}: outlines that are larger than a nucleus, or lie around several, "
                f"are left out: {areas:,}. Give an area the class Region* if every nucleus in it "
                "is outlined."
            )
        self._nuclei = sorted(nuclei, key=lambda shape: shape.box[1])
        self._boxes = np.array([shape.box for shape in self._nuclei], int).reshape(-1, 4)
        self._last_corner = self._boxes[:, :2].max(axis=0, initial=0)
        self._first_corner = self._boxes[:, 2:].min(axis=0, initial=1)

    @property
    def labels(self) -> list[str]:
        return sorted({shape.label for shape in self._nuclei} - {""})

    def check_size(self, size: tuple[int, int]) -> None:
        if (self._last_corner >= size).any() or (self._first_corner <= 0).any():
            outside = ((self._boxes[:, :2] >= size) | (self._boxes[:, 2:] <= 0)).any(axis=1)
            x, y = self._boxes[outside.argmax(), :2]
            raise UnreadableImage(
                self._path,
                f"the nucleus at {x}, {y} lies outside the image of {size[0]} x {size[1]} pixels. "
                "It may have been drawn on another image",
            )

    def touches(self, tile: Tile) -> bool:
        """Whether anything is said about this tile."""
        window = tile.x, tile.y, tile.x + tile.side, tile.y + tile.side
        return bool(self._near(window) or _meeting(self._regions, window))

    def within(self, area: Tile | tuple[int, int]) -> Nuclei:
        """The nuclei of a tile, or of an image of this size. A small one lies on a larger one."""
        left, top, width, height = (*area, area.side) if isinstance(area, Tile) else (0, 0, *area)
        if not isinstance(area, Tile):
            self.check_size(area)
        window = left, top, left + width, top + height
        shapes = sorted(self._near(window), key=lambda shape: -_box_area(shape))
        instances = _paint(shapes, window)
        known = np.full(instances.shape, not self._regions)
        known |= _paint(_meeting(self._regions, window), window) > 0
        ignored = _paint(_meeting(self._ignored, window), window) > 0
        nuclei = Nuclei.of(instances, [shape.label or None for shape in shapes], known & ~ignored)
        return nuclei.only(2 * nuclei.sums(ignored) <= nuclei.areas)

    def _near(self, window: tuple[int, int, int, int]) -> list[_Shape]:
        left, top, right, bottom = window
        first, last = np.searchsorted(self._boxes[:, 1], (top - LARGEST, bottom))
        boxes = self._boxes[first:last]
        meets = (boxes[:, 0] < right) & (boxes[:, 2] > left) & (boxes[:, 3] > top)
        return [self._nuclei[index] for index in first + np.flatnonzero(meets)]


def read(masks: Masks) -> Drawing:
    """The last few files stay parsed, since the tiles of a slide are read one after another."""
    if suffix((path := masks.instances).name) not in SUFFIXES:
        raise UnreadableImage(path, "the nuclei of a slide must be in GeoJSON or XML")
    status = path.stat()
    return _read(path, masks.numbers, masks.corner, status.st_mtime_ns, status.st_size)


@lru_cache(maxsize=4)
def _read(path: Path, numbers: Any, corner: tuple[int, int], modified: int, size: int) -> Drawing:
    return Drawing(path, dict(numbers), corner)


def _objects(shape: Shape) -> list[_Shape]:
    """One for a nucleus, even in pieces; one for each where a class's nuclei were merged."""

    def joined(polygons: list[list[np.ndarray]]) -> _Shape:
        points = np.concatenate([outline for outline, *_ in polygons])
        left, top = np.floor(points.min(axis=0)).astype(int).tolist()
        right, bottom = np.ceil(points.max(axis=0)).astype(int).tolist()
        rings = [ring for polygon in polygons for ring in polygon]
        return _Shape(shape.label, rings, (left, top, right, bottom), shape.kind == "annotation")

    if not shape.polygons or shape.kind in ("tile", "tmacore", "root"):
        return []
    parts = [joined([polygon]) for polygon in shape.polygons]
    boxes = np.array([part.box for part in parts])
    if len(parts) == 1 or are_several(boxes, even_if_close=shape.kind == "annotation"):
        return parts
    return [joined(shape.polygons)]


def _without_areas(shapes: list[_Shape]) -> list[_Shape]:
    from scipy.spatial import KDTree

    boxes = np.array([shape.box for shape in shapes], int).reshape(-1, 2, 2)
    sides, centres = (boxes[:, 1] - boxes[:, 0]).max(axis=1), boxes.sum(axis=1) // 2
    tree = KDTree(centres)

    def is_area(index: int) -> bool:
        shape = shapes[index]
        if sides[index] > LARGEST or not shape.by_hand:
            return bool(sides[index] > LARGEST)
        near = tree.query_ball_point(centres[index], sides[index] / 2, p=np.inf)
        smaller = [other for other in near if 4 * _box_area(shapes[other]) < _box_area(shape)]
        return sum(fill(shape.rings, x, y, 1, 1).sum() for x, y in centres[smaller]) > 1

    return [shape for index, shape in enumerate(shapes) if not is_area(index)]


def _box_area(shape: _Shape) -> int:
    left, top, right, bottom = shape.box
    return (right - left) * (bottom - top)


def _shared(shape: _Shape, window: tuple[int, int, int, int]) -> tuple[int, int, int, int]:
    """Left, top, width and height of what lies in both its box and the window."""
    left, top = max(shape.box[0], window[0]), max(shape.box[1], window[1])
    return left, top, min(shape.box[2], window[2]) - left, min(shape.box[3], window[3]) - top


def _meeting(shapes: Sequence[_Shape], window: tuple[int, int, int, int]) -> list[_Shape]:
    return [shape for shape in shapes if min(_shared(shape, window)[2:]) > 0]


def _paint(shapes: Sequence[_Shape], window: tuple[int, int, int, int]) -> np.ndarray:
    canvas = np.zeros((window[3] - window[1], window[2] - window[0]), np.int32)
    for number, shape in enumerate(shapes, 1):
        left, top, width, height = _shared(shape, window)
        x, y = left - window[0], top - window[1]
        canvas[y : y + height, x : x + width][fill(shape.rings, left, top, width, height)] = number
    return canvas
