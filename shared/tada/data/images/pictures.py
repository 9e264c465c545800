"""PNG, JPEG, TIFF and the like. Pillow reads those of 8 bits; it would cut deeper colours short."""

import io
import math
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, Literal

import numpy as np
from PIL import Image, ImageOps
from PIL.ExifTags import Base
from PIL.TiffImagePlugin import COMPRESSION_INFO
from tifffile import TiffFile

from tada.data.images import tiff
from tada.data.images.pixels import FRACTIONS, as_rgb, check_area, extremes, levels_of
from tada.data.sample import Levels, UnreadableImage

LEAST_REDUCED = 448
"""The shortest side that decoding reduces an image to."""

_FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "WEBP", "JPEG2000", "GIF")
_PNG, _JPEG, _TIFF = b"\x89PNG", b"\xff\xd8", (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_JPEG2000 = (b"\0\0\0\x0cjP", b"\xff\x4f\xff\x51")


def decode(path: Path, levels: Levels | None, side: int | None) -> Image.Image:
    """Upright 8-bit RGB. A large JPEG or JPEG 2000 is reduced, to no less than any ``side``."""
    stored = read(path, side)
    if levels and isinstance(stored, np.ndarray) and stored.itemsize > 1:
        _check_levels(path, stored, levels)
    return as_rgb(stored, levels)


def read(path: Path, side: int | None = None) -> Image.Image | np.ndarray:
    """The stored values, upright; as an array where Pillow would not hold them rightly."""
    # Given a path, Pillow maps an uncompressed TIFF into memory and scrambles it if it is rotated.
    with path.open("rb") as file:
        head = _head(file)
        if head.startswith(_TIFF) and (found := _read_tiff(path, file)) is not None:
            return found
        with Image.open(file, formats=_FORMATS) as image:
            check_area(path, *image.size)
            if _is_stack(image):
                raise UnreadableImage(path, tiff.SEVERAL_PLANES)
            if _is_deep_png(head):
                import imagecodecs

                orientation = image.getexif().get(Base.Orientation, 1)
                return _upright(imagecodecs.png_decode(path.read_bytes()), orientation)
            if side:
                image.draft(None, (side, side))
            coarse = (
                side and head.startswith(_JPEG2000) and coarse_jpeg2000(path.read_bytes(), side)
            )
            upright = coarse or ImageOps.exif_transpose(image)
            return np.asarray(upright) if upright.mode.startswith(("I", "F")) else upright


def coarse_jpeg2000(data: bytes, side: int) -> Image.Image | None:
    """Its smallest resolution level of ``side`` or more; None if only the full one will do."""
    # After a fault, such as too few levels, the full decoding says what is wrong, if anything is.
    with suppress(OSError):
        image: Any = Image.open(io.BytesIO(data), formats=["JPEG2000"])
        if min(image.size) < 2 * side or image.mode in ("P", "PA"):
            return None
        # Pillow rounds the reduced size, and fails unless that is the same as rounding up.
        image.reduce = max(
            halvings
            for halvings in range(1, (min(image.size) // side).bit_length())
            if all(-length % 2**halvings <= 2 ** (halvings - 1) for length in image.size)
        )
        return image.copy()
    return None


def kind_of(path: Path) -> Literal["deep", "paged", "large", ""]:
    """By its header: of over 8 bits, a TIFF of several pages, a JPEG to reduce, or none of them."""
    with path.open("rb") as file:
        if (head := _head(file)).startswith(_TIFF):
            with TiffFile(file) as opened:
                deep = np.max(opened.pages.first.bitspersample) > 8
                return "deep" if deep else "paged" if opened.pages.is_multipage else ""
        if head.startswith((_JPEG, *_JPEG2000)):
            large = min((image := Image.open(file)).size) >= 2 * LEAST_REDUCED
            return "deep" if image.mode.startswith("I") else "large" if large else ""
        return "deep" if _is_deep_png(head) else ""


def _head(file: BinaryIO) -> bytes:
    head = file.read(32)
    file.seek(0)
    return head


def _is_deep_png(head: bytes) -> bool:
    return head.startswith(_PNG) and head[24:25] == b"\x10"


def _read_tiff(path: Path, file: BinaryIO) -> np.ndarray | None:
    """Nothing, if Pillow reads this TIFF rightly."""
    with TiffFile(file) as opened:
        page = opened.pages.first
        usual = np.max(page.bitspersample) <= 8 and page.compression in COMPRESSION_INFO
        if (usual and not opened.pages.is_multipage) or not tiff.is_grey_or_rgb(page):
            return None
        main = tiff.main_series(opened, path)
        if usual and len(main) == 1 and main.keyframe.offset == page.offset:
            return None
        page = main.keyframe
        check_area(path, page.imagewidth, page.imagelength)
        planes = [plane.asarray(squeeze=False)[:, 0] for plane in tiff.pages(opened, main, main)]
        values = np.dstack([sample for plane in planes for sample in plane])
        return _upright(tiff.as_picture(values, page), page.tags.valueof("Orientation", 1))


def _upright(values: np.ndarray, orientation: int) -> np.ndarray:
    """Undo one of EXIF's eight orientations."""
    values = values.swapaxes(0, 1) if orientation in (5, 6, 7, 8) else values
    rows, columns = (
        -1 if orientation in flipped else 1 for flipped in ((3, 4, 7, 8), (2, 3, 6, 7))
    )
    return values[::rows, ::columns]


def _is_stack(image: Image.Image) -> bool:
    """Whether a second page has the size of the first, and so is no thumbnail."""
    if image.format == "MPO" or not getattr(image, "is_animated", False):
        return False
    size = image.size
    image.seek(1)
    same = image.size == size
    image.seek(0)
    return same


def _check_levels(path: Path, values: np.ndarray, levels: Levels) -> None:
    """Refuse an image that is deeper than the levels, unless those were chosen as a window."""
    low, high = levels
    is_depth = high >= 1 and 2 ** round(math.log2(high)) - high in (0, 1)
    if not is_depth or (own := levels_of(values)) == FRACTIONS or low <= own[0] < own[1] <= high:
        return
    if ((values < low) | (values > high)).mean() > 0.01:
        least, most = extremes(values)
        raise UnreadableImage(
            path,
            f"its values run from {least:g} to {most:g}, and images are read from {low:g} to "
            f"{high:g} here. Set `pixel_range: [{own[0]:.0f}, {own[1]:.0f}]`, or convert it",
        )
