"""The tiled TIFFs that OpenSlide refuses or misreads, behind the part of its interface that we use.

These are OME-TIFF, and any with its levels in sub-IFDs, with JPEG 2000 tiles or with over 8 bits.
"""

import weakref
from functools import cached_property, lru_cache
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from tifffile import TiffFile

from tada.data.images import tiff
from tada.data.images.pixels import as_rgb, check_area, levels_of
from tada.data.sample import Levels, UnreadableImage

_CACHED_BYTES = 64_000_000


class Pyramid:
    """A slide that tifffile decodes, one stored tile or strip at a time."""

    def __init__(self, path: Path) -> None:
        self._path, self._file = path, TiffFile(path)
        weakref.finalize(self, self._file.close)
        self._file.filehandle.set_lock(True)
        main = tiff.main_series(self._file, path)
        first = main.keyframe
        if not tiff.is_grey_or_rgb(first):
            raise UnreadableImage(path, "it is neither grey nor RGB. Export it as RGB")
        check_area(
            path, first.tilewidth or first.imagewidth, first.tilelength or first.rowsperstrip
        )
        self._levels = [tiff.pages(self._file, level, main) for level in main.levels]
        self.dimensions = first.imagewidth, first.imagelength
        self.level_downsamples = [first.imagewidth / s.keyframe.imagewidth for s in main.levels]
        mpp = tiff.microns_per_pixel(self._file, main)
        self.properties = {"mpp-x": str(mpp), "quickhash-1": "tifffile"}
        tile_bytes = int(np.prod(first.chunks)) * main.dtype.itemsize
        self._tile = lru_cache(max(3, _CACHED_BYTES // tile_bytes))(_decoded)

    def read_region(
        self, corner: tuple[int, int], level: int, size: tuple[int, int]
    ) -> Image.Image:
        """``corner`` is in pixels of the finest level. What is not stored is white."""
        left, top = (round(place / self.level_downsamples[level]) for place in corner)
        values, stored = self._values(level, left, top, *size)
        picture = as_rgb(values, None if values.itemsize == 1 else self._range)
        picture.paste("white", mask=Image.fromarray(~stored))
        return picture

    @cached_property
    def _range(self) -> Levels:
        """That of the middle of the coarsest level. Glass is near white, so it shows the depth."""
        page = self._levels[-1][0].keyframe
        width, height = min(page.imagewidth, 4096), min(page.imagelength, 4096)
        corner = (page.imagewidth - width) // 2, (page.imagelength - height) // 2
        return levels_of(self._values(-1, *corner, width, height)[0])

    def _values(
        self, level: int, left: int, top: int, width: int, height: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """The region's values, and where the file has any."""
        pages = self._levels[level]
        layout = pages[0].keyframe
        planes, _, length, breadth, samples = layout.shaped
        tall, wide = layout.tilelength or layout.rowsperstrip, layout.tilewidth or breadth
        down, across = -(-length // tall), -(-breadth // wide)
        bottom, right = min(top + height, length), min(left + width, breadth)
        values = np.zeros((height, width, len(pages), planes, samples), layout.dtype)
        stored = np.zeros((height, width), bool)
        rows, columns = (
            range(top // tall, -(-bottom // tall)),
            range(left // wide, -(-right // wide)),
        )
        for number, plane, row, column in product(range(len(pages)), range(planes), rows, columns):
            try:
                tile = self._tile(pages[number], (plane * down + row) * across + column)
            except (RuntimeError, ValueError) as error:
                cause = f"a part of this slide is damaged, or cannot be decoded ({error})"
                raise UnreadableImage(self._path, cause) from error
            if tile is not None:
                y, x = max(top, row * tall), max(left, column * wide)
                part = tile[: bottom - row * tall, : right - column * wide]
                part = part[y - row * tall :, x - column * wide :]
                into = np.s_[y - top : y - top + len(part), x - left : x - left + part.shape[1]]
                values[(*into, number, plane)], stored[into] = part, True
        return tiff.as_picture(values.reshape(height, width, -1), layout), stored


def _decoded(page: Any, index: int) -> np.ndarray | None:
    """``(height, width, samples)`` of a stored tile; None for one that the scanner left out."""
    file = page.parent.filehandle
    with file.lock:
        file.seek(page.dataoffsets[index])
        data = file.read(page.databytecounts[index])
    if len(data) < page.databytecounts[index]:
        raise ValueError("the file is cut short")
    tile = page.keyframe.decode(data or None, index, jpegtables=page.jpegtables)[0]
    return None if tile is None else tile[0]
