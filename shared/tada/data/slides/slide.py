"""Whole slides, read a region at a time with OpenSlide or tifffile."""

import math
from bisect import bisect_right
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from tifffile import TiffFile

from tada.data.images import dicom
from tada.data.images.pixels import as_rgb, check_area
from tada.data.kinds import HAS_OPENSLIDE, SLIDES, TIFFS, is_dicom, suffix
from tada.data.limits import MAX_PIXELS
from tada.data.sample import Row, Sample, Tile, UnreadableImage
from tada.data.slides.pyramid import Pyramid
from tada.runtime.extras import require

_BLOCK = 2048
"""The side in pixels of the regions that an overview is read in."""

_ENOUGH = 512
"""A side in pixels that is as much as a model takes."""

_COARSEST_MPP = 70
"""Programs that know no scale write 72 to 300 dots per inch, which is 85 microns or more."""


class Slide:
    """An open slide. Coordinates start at the corner of the scanned area, as QuPath's do.

    Attributes:
        corner: Where the scanned area starts, in OpenSlide's coordinates.
        size: Width and height at the finest level.
        mpp: Microns per pixel there, if the file states it.
    """

    def __init__(self, path: Path) -> None:
        self._file = _reader(path)
        self.path, self._downsamples = path, self._file.level_downsamples
        stated = {key.removeprefix("openslide."): v for key, v in self._file.properties.items()}
        width, height = self._file.dimensions
        self.corner = int(stated.get("bounds-x", 0)), int(stated.get("bounds-y", 0))
        self.size = int(stated.get("bounds-width", width)), int(stated.get("bounds-height", height))
        mpp = float(stated.get("mpp-x", 0))
        self.mpp = mpp if 0 < mpp < _COARSEST_MPP else None
        self.quickhash: str = stated.get("quickhash-1", "")

    def read(self, tile: Tile) -> Image.Image:
        """The tile, white where it overhangs the slide. A very large one comes reduced."""
        if tile.x >= self.size[0] or tile.y >= self.size[1]:
            raise UnreadableImage(self.path, f"the tile {tile} lies outside the slide")
        level, coarseness = self._level(tile.side / _ENOUGH)
        side = round(tile.side / coarseness)
        check_area(self.path, side, side)
        return self._region(tile.x, tile.y, level, (side, side)).reduce(max(1, side // _ENOUGH))

    def overview(self, step: float, size: tuple[int, int]) -> np.ndarray:
        """``(height, width, 3)`` means over squares of ``step`` pixels, in bounded memory."""
        level, coarseness = self._level(step)
        ratio = step / coarseness
        stride = max(1, int(_BLOCK / ratio))
        picture = Image.new("RGB", size)
        for top in range(0, size[1], stride):
            for left in range(0, size[0], stride):
                block = min(stride, size[0] - left), min(stride, size[1] - top)
                width, height = block[0] * ratio, block[1] * ratio
                extent = math.ceil(width), math.ceil(height)
                region = self._region(round(left * step), round(top * step), level, extent)
                reduced = region.resize(block, Image.Resampling.BOX, (0, 0, width, height))
                picture.paste(reduced, (left, top))
        return np.asarray(picture)

    def window(self, step: float, left: int, top: int, size: tuple[int, int]) -> np.ndarray:
        """``(height, width, 3)`` of the slide on a grid of ``step`` pixels, placed in that grid.

        A pixel is the same in every window, since the filter sees beyond the window's sides.
        """
        level, coarseness = self._level(step * 1.001)
        ratio = step / coarseness
        start, end = np.multiply((left, top), ratio), np.add((left, top), size) * ratio
        reach = math.ceil(2 * max(ratio, 1))
        corner = np.maximum(np.floor(start) - reach, 0)
        width, height = np.ceil(end + reach - corner).astype(int).tolist()
        check_area(self.path, width, height)
        x, y = np.round(corner * coarseness).astype(int).tolist()
        box = (*(start - corner).tolist(), *(end - corner).tolist())
        region = self._region(x, y, level, (width, height))
        return np.array(region.resize(size, Image.Resampling.BICUBIC, box))

    def _level(self, step: float) -> tuple[int, float]:
        """The coarsest level whose pixels are no larger than ``step``, and their side."""
        level = max(bisect_right(self._downsamples, step) - 1, 0)
        return level, self._downsamples[level]

    def _region(self, x: int, y: int, level: int, size: tuple[int, int]) -> Image.Image:
        """Once OpenSlide has met a damaged part, it refuses every call until it is opened anew."""
        corner = self.corner[0] + x, self.corner[1] + y
        if isinstance(self._file, Pyramid):
            return self._file.read_region(corner, level, size)
        openslide = require("openslide", extra="slides")
        with suppress(openslide.OpenSlideError):
            return as_rgb(self._file.read_region(corner, level, size))
        try:
            fresh = openslide.OpenSlide(self.path)
            region = fresh.read_region(corner, level, size)
        except openslide.OpenSlideError as error:
            cause = f"a part of this slide is damaged ({error})"
            raise UnreadableImage(self.path, cause) from error
        self._file = fresh
        return as_rgb(region)


def _reader(path: Path) -> Any:
    """OpenSlide for the scanners' formats and for the plain tiled TIFFs that it opens."""
    plain_tiff = suffix(path.name) in TIFFS and not _is_of_a_scanner(path)
    if plain_tiff:
        with TiffFile(path) as file:
            first = file.pages.first
            shallow = first.dtype == np.uint8 and file.series[0].keyframe is first
            if file.is_ome or first.subifds or len(file.series[0]) > 1 or not shallow:
                return Pyramid(path)
    openslide = require("openslide", extra="slides")
    try:
        return openslide.OpenSlide(path)
    except openslide.OpenSlideError as error:
        if plain_tiff:
            return Pyramid(path)
        raise UnreadableImage(path, f"OpenSlide cannot open this slide ({error})") from error


def _is_of_a_scanner(tiff: Path) -> bool:
    if not HAS_OPENSLIDE:
        return False
    vendor = require("openslide", extra="slides").OpenSlide.detect_format(tiff)
    return vendor not in (None, "generic-tiff")


def open_slide(path: Path) -> Slide:
    """The last few slides stay open, since their tiles are read one after another."""
    status = path.stat()
    return _open(path, status.st_mtime_ns, status.st_size)


@lru_cache(maxsize=8)
def _open(path: Path, modified: int, size: int) -> Slide:
    return Slide(path)


def is_whole_slide(image: Row | Sample) -> bool:
    """A slide, and not one of its tiles."""
    return image.part is None and is_slide(image.path)


def is_slide(path: Path) -> bool:
    """A scanner's format, a DICOM slide, or a tiled TIFF that is pyramidal or large."""
    extension = suffix(path.name)
    if extension not in TIFFS:
        return extension in SLIDES or (is_dicom(path) and bool(dicom.describe(path).slide))
    with suppress(Exception), TiffFile(path) as file:  # Decoding a damaged one gives the cause.
        if not (file.pages.first.is_tiled or file.pages.is_multipage or file.is_ome):
            return False
        if _is_of_a_scanner(path):
            return True
        main = max(file.series, key=lambda series: series.size)
        width, height = main.keyframe.imagewidth, main.keyframe.imagelength
        if not main.keyframe.is_tiled:
            return file.is_ome and (main.is_pyramidal or width * height > MAX_PIXELS)
        levels = main.is_pyramidal or any(s.keyframe.is_tiled for s in file.series if s is not main)
        return levels or max(width, height) > 2 * _BLOCK
    return _is_of_a_scanner(path)
