"""Finding the nuclei of a whole slide, in memory that does not grow with its pixels."""

import math
from collections.abc import Iterator

import numpy as np

from tada.data.limits import MAX_GRID
from tada.data.loading import reading
from tada.data.sample import Scale, UnreadableImage
from tada.data.settings import DataSettings
from tada.data.slides.slide import Slide
from tada.data.slides.tiling import given_mpp, pixel_ratio
from tada.data.slides.tissue import find_tissue
from tada.runtime.console import tracked
from tada.tasks.nuclei.tiles import CORE, Nucleus, Segment, find_nuclei

CELLS = 12
"""Tissue is looked for in this many cells along each side of a core."""


class ScaledSlide:
    """A slide at the scale of a model.

    Attributes:
        step: The slide's pixels along the side of one of the model's.
        mpp: The slide's microns per pixel, if known.
        shape: Height and width in the model's pixels.
        cores: Those with any tissue in them or next to them.
    """

    def __init__(self, slide: Slide, scale: Scale, settings: DataSettings) -> None:
        from scipy.ndimage import maximum_filter

        self.slide, self.step = slide, pixel_ratio(slide, scale, settings)
        self.mpp = given_mpp(slide, settings) or slide.mpp
        width, height = (max(1, round(length / self.step)) for length in slide.size)
        self.shape = height, width
        rows, columns = math.ceil(height / CORE), math.ceil(width / CORE)
        if rows * columns * CELLS > MAX_GRID:
            cause = f"at the model's scale it is {width:,} x {height:,} pixels, which is too large"
            raise UnreadableImage(slide.path, f"{cause}. Check the microns per pixel, or crop it")
        overview = slide.overview(self.step * CORE / CELLS, (columns * CELLS, rows * CELLS))
        tissue = maximum_filter(find_tissue(overview), 3).reshape(rows, CELLS, columns, CELLS)
        self.cores = [(y * CORE, x * CORE) for y, x in np.argwhere(tissue.any((1, 3))).tolist()]
        if not self.cores:
            raise UnreadableImage(slide.path, "no tissue was found on this slide")

    def nuclei(self, segment: Segment) -> Iterator[Nucleus]:
        """From the top down, in the model's pixels."""
        cores = tracked(self.slide.path.name, self.cores)
        return find_nuclei(segment, self._read, self.shape, cores)

    def _read(self, top: int, left: int, height: int, width: int) -> np.ndarray:
        with reading(self.slide.path):
            return self.slide.window(self.step, left, top, (width, height))
