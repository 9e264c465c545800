"""What tifffile finds in a TIFF or OME-TIFF: its planes, the order of its colours, its scale."""

import logging
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
from tifffile import COMPRESSION, PHOTOMETRIC, TiffFile, TiffPageSeries

from tada.data.sample import UnreadableImage

# It would print each odd tag of each file. What keeps an image from being read is raised.
logging.getLogger("tifffile").addHandler(logging.NullHandler())

SEVERAL_PLANES = "it holds several planes. Export the one that you mean, in grey or RGB"

_MICRONS = {"pm": 1e-6, "nm": 1e-3, "µm": 1, "μm": 1, "um": 1, "mm": 1e3, "cm": 1e4, "m": 1e6}
_MICRONS_IN_RESOLUTION_UNIT = {2: 25_400, 3: 1e4}
_ACCESSORIES = ("label", "macro", "overview", "thumbnail")
_CHANNELS = {"r": 0, "red": 0, "g": 1, "green": 1, "b": 2, "blue": 2}
_CHANNELS |= {"-16776961": 0, "16711935": 1, "65535": 2}  # OME's colours: RGBA as a signed number


def main_series(file: TiffFile, path: Path) -> TiffPageSeries:
    """The one image of the file, which may have thumbnails and a slide's label beside it."""
    named = [s for s in file.series if not any(word in s.name.lower() for word in _ACCESSORIES)]
    main, *others = sorted(named or file.series, key=lambda series: -_area(series))
    # Some exports list the levels of a pyramid as images of their own.
    scans = [s for s in others if _area(s) > _area(main) / 10 and not _is_reduction(s, main)]
    planes = main.size // _area(main) // main.keyframe.samplesperpixel
    if planes > 1 and (planes, main.axes) != (3, "CYX"):
        raise UnreadableImage(path, SEVERAL_PLANES)
    if file.is_ome and scans:
        raise UnreadableImage(path, f"it holds {len(scans) + 1} scans. Export each to a file")
    if any(page is None or page.parent is not file for page in main):
        raise UnreadableImage(path, "some of its planes are in other files. Export it as one file")
    return main


def pages(file: TiffFile, level: TiffPageSeries, main: TiffPageSeries) -> list[Any]:
    """The one page of a level, or its red, green and blue pages, by their names or colours."""
    stored, channels = list(level), _ome_pixels(file, main).findall("{*}Channel")
    for key in ("Name", "Color"):
        order = [_CHANNELS.get(channel.get(key, "").lower(), -1) for channel in channels]
        if len(stored) == 3 and sorted(order) == [0, 1, 2]:
            return [stored[order.index(colour)] for colour in range(3)]
    return stored


def as_picture(values: np.ndarray, page: Any) -> np.ndarray:
    """``(height, width, samples)`` as grey or RGB, with an alpha only if the page has one."""
    colours = 3 if values.shape[2] >= 3 else 1
    values = values[..., : colours + any(kind in (1, 2) for kind in page.extrasamples[:1])]
    if page.photometric == PHOTOMETRIC.MINISWHITE and values.dtype.kind == "u":
        values = (2**page.bitspersample - 1) - values
    return values[..., 0] if values.shape[2] == 1 else values


def is_grey_or_rgb(page: Any) -> bool:
    """Whether tifffile's values are that. It converts the YCbCr of JPEG, and no other."""
    if page.photometric == PHOTOMETRIC.YCBCR:
        return page.compression == COMPRESSION.JPEG
    grey = page.photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE)
    return page.photometric == PHOTOMETRIC.RGB or (grey and page.samplesperpixel <= 3)


def microns_per_pixel(file: TiffFile, main: TiffPageSeries) -> float:
    """From the OME-XML, else from the resolution tags; 0 if neither says."""
    pixels, page = _ome_pixels(file, main), main.keyframe
    if stated := pixels.get("PhysicalSizeX"):
        return float(stated) * _MICRONS.get(pixels.get("PhysicalSizeXUnit", "µm"), 0)
    return _MICRONS_IN_RESOLUTION_UNIT.get(page.resolutionunit, 0) / (page.resolution[0] or np.inf)


def _ome_pixels(file: TiffFile, main: TiffPageSeries) -> ElementTree.Element:
    listed = ElementTree.fromstring(file.ome_metadata or "<OME/>").iterfind("{*}Image/{*}Pixels")
    width = str(main.keyframe.imagewidth)
    return next((p for p in listed if p.get("SizeX") == width), ElementTree.Element("Pixels"))


def _area(series: TiffPageSeries) -> int:
    return series.keyframe.imagewidth * series.keyframe.imagelength


def _is_reduction(series: TiffPageSeries, main: TiffPageSeries) -> bool:
    ratio = main.keyframe.imagewidth / series.keyframe.imagewidth
    return ratio > 1.9 and abs(main.keyframe.imagelength / ratio - series.keyframe.imagelength) < 2
