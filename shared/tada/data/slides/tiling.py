"""Cutting the tissue of a slide into tiles at the model's scale."""

import math
from collections.abc import Sequence

import numpy as np

from tada.data.limits import MAX_GRID
from tada.data.sample import Scale, Tile, UnreadableImage
from tada.data.settings import DataSettings
from tada.data.slides.annotations import Region, label_grid
from tada.data.slides.slide import Slide
from tada.data.slides.tissue import find_tissue
from tada.runtime.console import notices
from tada.runtime.errors import TadaError

CELLS = 4
"""Tissue and annotations are judged on this many cells along each side of a tile."""

MIN_TISSUE = 0.25
MAX_ENLARGEMENT = 4


def tile_side(slide: Slide, scale: Scale, settings: DataSettings) -> int:
    """The pixels of ``slide`` that span as many microns as a source image does."""
    return max(1, round(scale.side * pixel_ratio(slide, scale, settings)))


def pixel_ratio(slide: Slide, scale: Scale, settings: DataSettings) -> float:
    """The pixels of ``slide`` that span as many microns as a pixel of a source image does.

    ``settings.mpp`` is the model's scale, unless it is the only word on the slide's.
    """
    wanted, own = settings.mpp or scale.mpp, given_mpp(slide, settings) or slide.mpp
    if own and slide.mpp and not math.isclose(own, slide.mpp, rel_tol=0.05):
        notices.print(
            f"Warning: {slide.path} states {slide.mpp:.3g} microns per pixel, and is read with the "
            f"{own:g} of `slide_mpp`."
        )
    if wanted is None:
        raise TadaError(
            f"{slide.path} is a whole slide, and the model does not know the scale of its source "
            "images. Give their microns per pixel: `--mpp 0.5` when predicting, or `mpp: 0.5` "
            "beside `data:` in the config."
        )
    if own is None and settings.mpp:
        wanted, own = scale.mpp or settings.mpp, settings.mpp
        notices.print(
            f"Warning: {slide.path} does not state its scale, and is taken to have the {own:g} "
            "microns per pixel that you gave. If it has not, give `--slide-mpp` or `slide_mpp:`."
        )
    if own is None:
        raise TadaError(
            f"{slide.path} does not state its scale. Give its microns per pixel: `--slide-mpp "
            "0.25` when predicting, or `slide_mpp: 0.25` beside `data:` in the config."
        )
    if own > MAX_ENLARGEMENT * wanted:
        raise UnreadableImage(
            slide.path,
            f"at {own:.3g} microns per pixel it is too coarse for a model of {wanted:.3g}. "
            "If that scale is wrong, give `--slide-mpp` or `slide_mpp:`. Otherwise use a finer "
            "scan, or the whole series if this is one level of a DICOM slide",
        )
    return wanted / own


def given_mpp(slide: Slide, settings: DataSettings) -> float | None:
    """What ``slide_mpp`` says of all slides, or by the first pattern that this one's path fits."""
    if not isinstance(given := settings.slide_mpp, dict):
        return given
    return next((mpp for pattern, mpp in given.items() if slide.path.match(pattern)), None)


def image_zoom(scale: Scale, settings: DataSettings) -> float:
    """What enlarges an image that is no slide to the scale of the source's images."""
    wanted, own = settings.mpp or scale.mpp, settings.image_mpp
    if own is None:
        return 1
    if wanted is None:
        raise TadaError(
            "`image_mpp` is given, and the model does not know the scale of its source images. "
            "Give their microns per pixel: `--mpp 0.25` when predicting, or `mpp: 0.25`."
        )
    if own > MAX_ENLARGEMENT * wanted:
        raise TadaError(
            f"Images of {own:g} microns per pixel are too coarse for a model of {wanted:g}."
        )
    return own / wanted


def tissue_tiles(slide: Slide, side: int, regions: Sequence[Region]) -> dict[Tile, str]:
    """The tiles that hold tissue, row by row, each with the class of its annotation or ``""``."""
    columns, rows = (math.ceil(length / side) for length in slide.size)
    if columns * rows > MAX_GRID:
        raise UnreadableImage(
            slide.path,
            f"it takes {columns * rows:,} tiles of {side:,} pixels, and the limit is {MAX_GRID:,}. "
            "Check the microns per pixel, or crop the slide",
        )
    step, size = side / CELLS, (columns * CELLS, rows * CELLS)
    labels = label_grid(regions, step, size, CELLS)
    tissue = find_tissue(slide.overview(step, size))
    shares = tissue.reshape(rows, CELLS, columns, CELLS).mean(axis=(1, 3))
    found = np.argwhere(shares >= MIN_TISSUE).tolist()
    return {Tile(x * side, y * side, side): labels[y, x] for y, x in found}
