"""The pixels of a sample, and the key that they are cached by."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError
from PIL.TiffImagePlugin import BITSPERSAMPLE, TiffImageFile

from tada.data.images import dicom, pcam
from tada.data.images.pixels import as_rgb, check_area
from tada.data.kinds import is_dicom
from tada.data.limits import MAX_PIXELS
from tada.data.masks import pannuke
from tada.data.sample import Sample, Tile, UnreadableImage
from tada.data.slides.slide import open_slide
from tada.runtime.errors import TadaError
from tada.runtime.files import digest_of

__all__ = ["UnreadableImage", "content_key", "load_image"]

_FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "WEBP", "JPEG2000", "GIF")


def load_image(sample: Sample) -> Image.Image:
    """The image in 8-bit RGB, upright. Safe to call from several threads.

    Raises:
        UnreadableImage: With the path and the cause.
    """
    if sample.problem:
        raise UnreadableImage(sample.path, sample.problem)
    with reading(sample.path):
        if isinstance(sample.part, Tile):
            return open_slide(sample.path).read(sample.part)
        if sample.part is not None:
            return as_rgb(Image.fromarray(_read_patch(sample.path, sample.part)))
        if is_dicom(sample.path):
            return dicom.decode(sample.path)
        return _decode(sample.path)


def content_key(sample: Sample) -> str:
    """A digest that follows the image's content, and not its name or place.

    Raises:
        UnreadableImage: If the file cannot be opened.
    """
    if sample.problem:
        raise UnreadableImage(sample.path, sample.problem)
    with reading(sample.path):
        if isinstance(sample.part, Tile):
            status = sample.path.stat()
            slide = _slide_digest(sample.path, status.st_mtime_ns, status.st_size)
            return hashlib.sha256(f"{slide}#{sample.part}".encode()).hexdigest()
        if sample.part is not None:
            return hashlib.sha256(_read_patch(sample.path, sample.part).tobytes()).hexdigest()
        return digest_of(sample.path)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Decoders raise every kind of error on a damaged file. Make each an UnreadableImage."""
    try:
        yield
    except TadaError:
        raise
    except FileNotFoundError as error:
        raise UnreadableImage(path, "there is no such file") from error
    except UnidentifiedImageError as error:
        cause = "it is damaged, or is no PNG, JPEG, TIFF or DICOM image in grey or RGB"
        raise UnreadableImage(path, cause if path.stat().st_size else "it is empty") from error
    except Image.DecompressionBombError as error:
        cause = f"it is over the limit of {MAX_PIXELS // 10**6} megapixels. Reduce it"
        raise UnreadableImage(path, cause) from error
    except Exception as error:
        cause = getattr(error, "strerror", None) or f"it cannot be decoded ({error})"
        raise UnreadableImage(path, " ".join(cause.split())) from error


def _read_patch(path: Path, index: int) -> np.ndarray:
    return (pannuke if path.suffix == ".npy" else pcam).read_patch(path, index)


def _decode(path: Path) -> Image.Image:
    # Given a path, Pillow maps an uncompressed TIFF into memory and scrambles it if it is rotated.
    with path.open("rb") as file, Image.open(file, formats=_FORMATS) as image:
        check_area(path, *image.size)
        if _is_stack(image):
            raise UnreadableImage(path, "it holds several planes. Export the one that you mean")
        picture = as_rgb(ImageOps.exif_transpose(image))
        if _lost_its_depth(image, picture):
            raise UnreadableImage(path, "its colours use few of their 16 bits. Export it in 8 bits")
        return picture


def _is_stack(image: Image.Image) -> bool:
    """Whether a second page has the size of the first, and so is no thumbnail."""
    if image.format == "MPO" or not getattr(image, "is_animated", False):
        return False
    size = image.size
    image.seek(1)
    same = image.size == size
    image.seek(0)
    return same


def _lost_its_depth(image: Image.Image, picture: Image.Image) -> bool:
    """Pillow keeps the high byte of 16-bit colour, which is all but black from a 12-bit camera."""
    deep = isinstance(image, TiffImageFile) and image.tag_v2.get(BITSPERSAMPLE, ())[:2] == (16, 16)
    return deep and not any(picture.convert("L").histogram()[16:])


@lru_cache(maxsize=4096)
def _slide_digest(path: Path, modified: int, size: int) -> str:
    """OpenSlide's own hash covers the other files of a slide that has several."""
    return digest_of(path) + open_slide(path).quickhash
