"""QuPath's GeoJSON annotations, as labels for the tiles of a slide."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from tada.data.slide import Slide
from tada.data.spreadsheet import check_size
from tada.errors import TadaError
from tada.taxonomy import class_key

MIN_COVER = 0.75


class Region(NamedTuple):
    """A labelled polygon: its outline and then its holes, each ``(points, 2)``."""

    label: str
    rings: list[np.ndarray]

    @property
    def area(self) -> float:
        x, y = self.rings[0].T
        return abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) / 2


def of_slide(slide: Slide, named: Path | None) -> list[Region]:
    """The annotations in ``named``; else, for ``a.svs``, in ``a.svs.geojson`` or ``a.geojson``."""
    if named and not named.is_file():
        raise TadaError(f"{named}, the annotations of {slide.path.name}: there is no such file.")
    beside = (
        slide.path.with_name(f"{stem}.geojson") for stem in (slide.path.name, slide.path.stem)
    )
    path = named or next(filter(Path.is_file, beside), None)
    return read_annotations(path, slide.size) if path else []


def read_annotations(path: Path, size: tuple[int, int]) -> list[Region]:
    """The areas that a person drew on a slide of ``size``, without detections and tiles.

    The label is the classification. In a file with no classification at all, it is the name.
    """
    check_size(path, path.stat().st_size)
    try:
        regions = list(_regions(json.loads(path.read_bytes())))
    except (ValueError, KeyError, TypeError, AttributeError, IndexError, RecursionError) as error:
        raise TadaError(
            f"{path} is not GeoJSON as QuPath writes it ({type(error).__name__}: {error}). "
            'Export it again with "File > Export objects as GeoJSON".'
        ) from error
    for label, (outline, *_) in regions:
        if (outline.min(axis=0) >= size).any() or (outline.max(axis=0) <= 0).any():
            x, y = outline[0]
            raise TadaError(
                f'{path}: the annotation "{label}" at {x:.0f}, {y:.0f} lies outside the slide of '
                f"{size[0]} x {size[1]} pixels. Was it drawn on another slide?"
            )
    return regions


def _regions(document: Any) -> Iterator[Region]:
    features = document if isinstance(document, list) else document.get("features", [document])
    drawn = [
        (properties, feature["geometry"])
        for feature in features
        for properties in [feature["properties"] or {}]
        if properties.get("objectType", properties.get("object_type", "annotation")) == "annotation"
    ]
    classified = any(properties.get("classification") for properties, _ in drawn)
    for properties, geometry in drawn:
        naming = (properties.get("classification") or {}) if classified else properties
        label = ": ".join(naming.get("names", [])) or naming.get("name") or ""
        for polygon in _polygons(geometry) if label else ():
            rings = [np.array(ring, float)[:, [0, 1]] for ring in polygon]
            if not all(len(ring) > 2 and (abs(ring) < 1e8).all() for ring in rings):
                raise ValueError(f'"{label}" has an impossible outline')
            # QuPath's classes with a star, such as Ignore*, mark areas that count for nothing.
            yield Region("" if label.endswith("*") else label.strip(), [rings[0], *rings[1:]])


def _polygons(geometry: Any) -> list[Any]:
    match geometry and geometry["type"]:
        case "Polygon":
            return [geometry["coordinates"]]
        case "MultiPolygon":
            return geometry["coordinates"]
        case "GeometryCollection":
            return [polygon for part in geometry["geometries"] for polygon in _polygons(part)]
    return []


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
