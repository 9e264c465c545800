"""The areas that a person drew on a slide, as labels for its tiles."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from tada.data.drawings import read_shapes
from tada.data.drawings.files import drawing_beside
from tada.data.slides.slide import Slide
from tada.data.taxonomy import class_key
from tada.runtime.console import notices
from tada.runtime.errors import TadaError

MIN_COVER = 0.75


class Region(NamedTuple):
    """A labelled polygon: its outline and then its holes, each ``(points, 2)``."""

    label: str
    rings: list[np.ndarray]

    @property
    def area(self) -> float:
        x, y = self.rings[0].T
        return abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) / 2


def of_slide(slide: Slide, named: Path | None, label: str = "") -> list[Region]:
    """The annotations in ``named``; else those beside the slide, whose own class is ``label``."""
    if named and not named.is_file():
        raise TadaError(f"{named}, the annotations of {slide.path.name}: there is no such file.")
    if not (path := named or drawing_beside(slide.path, strict=True)):
        return []
    regions = read_annotations(path, slide.size, slide.corner, label)
    if not regions:
        notices.print(
            f"Warning: {path} outlines no area, so the slide counts as not annotated. "
            "Points, lines, detections and tiles label nothing."
        )
    return regions


def read_annotations(
    path: Path, size: tuple[int, int], corner: tuple[int, int] = (0, 0), unnamed: str = ""
) -> list[Region]:
    """The areas that a person drew on a slide of ``size``, without detections and tiles.

    The label is the class. In a file with no class at all it is the name, and in one with no name
    either, ``unnamed``.
    """
    drawn = [s for s in read_shapes(path, corner) if s.kind == "annotation" and s.polygons]
    labels = [shape.label for shape in drawn]
    if not any(labels):
        labels = [shape.name for shape in drawn]
    named = any(labels)
    # QuPath's classes with a star, such as Ignore*, mark areas that count for nothing.
    regions = [
        Region("" if label.endswith("*") else label or unnamed, rings)
        for shape, label in zip(drawn, labels, strict=True)
        if label or not named
        for rings in shape.polygons
    ]
    for label, (outline, *_) in regions:
        if (outline.min(axis=0) >= size).any() or (outline.max(axis=0) <= 0).any():
            x, y = outline[0]
            raise TadaError(
                f'{path}: the annotation "{label}" at {x:.0f}, {y:.0f} lies outside the slide of '
                f"{size[0]} x {size[1]} pixels. Was it drawn on another slide?"
            )
    return regions


def label_grid(
    regions: Sequence[Region], step: float, size: tuple[int, int], cells: int
) -> np.ndarray:
    """``(rows, columns)`` labels: the class that covers most of each tile, or ``""``.

    A small annotation lies on top of a larger one.

    Args:
        step: The side of a cell, in pixels of the slide.
        size: Width and height in cells.
        cells: Cells along the side of a tile.
    """
    spellings = {"": ""} | {class_key(region.label): region.label for region in regions}
    numbers = {key: number for number, key in enumerate(spellings)}
    canvas = np.zeros(size[::-1], np.int32)
    for region in sorted(regions, key=lambda region: -region.area):
        rings = [ring / step for ring in region.rings]
        left, top = corner = np.clip(np.floor(rings[0].min(axis=0)), 0, size).astype(int)
        right, bottom = np.clip(np.ceil(rings[0].max(axis=0)), 0, size).astype(int)
        mask = Image.new("1", (right - left, bottom - top))
        for index, ring in enumerate(rings):
            points = (ring - corner - 0.5).round().ravel().tolist()
            ImageDraw.Draw(mask).polygon(points, fill=index == 0)
        canvas[top:bottom, left:right][np.asarray(mask)] = numbers[class_key(region.label)]
    tiles = canvas.reshape(size[1] // cells, cells, size[0] // cells, cells).swapaxes(1, 2)
    tiles = np.sort(tiles.reshape(*tiles.shape[:2], -1))
    commonest = tiles[..., cells**2 // 2]  # whatever covers over half is the median
    covered = (tiles == commonest[..., None]).mean(axis=2) >= MIN_COVER
    return np.array(list(spellings.values()), object)[np.where(covered, commonest, 0)]
