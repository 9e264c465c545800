"""The pixels of a sample, and the key that they are cached by."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path

import numpy as np
from PIL import Image, UnidentifiedImageError

from tada.data.feature_files import features_key, is_feature_file
from tada.data.images import dicom, pannuke, pcam, pictures
from tada.data.images.pixels import as_rgb
from tada.data.kinds import is_dicom
from tada.data.limits import MAX_PIXELS
from tada.data.sample import Sample, Tile, UnreadableImage
from tada.data.slides.slide import open_slide
from tada.runtime.errors import TadaError
from tada.runtime.files import digest_of


def load_image(sample: Sample, size: int | None = None) -> Image.Image:
    """The image in 8-bit RGB, upright. Safe to call from several threads.

    Args:
        size: The side that the image will be resized to. A large JPEG or DICOM image is then
            decoded at no more than is needed, which is twice that.

    Raises:
        UnreadableImage: With the path and the cause.
    """
    if sample.problem:
        raise UnreadableImage(sample.path, sample.problem)
    if is_feature_file(sample.path) and sample.path.exists():
        raise UnreadableImage(sample.path, "it holds features, and this needs the image itself")
    side = size and max(2 * size, pictures.LEAST_REDUCED)
    with reading(sample.path):
        if isinstance(sample.part, Tile):
            return open_slide(sample.path).read(sample.part)
        if sample.part is not None:
            return as_rgb(_read_patch(sample.path, sample.part))
        if is_dicom(sample.path):
            return dicom.decode(sample.path, side)
        return pictures.decode(sample.path, sample.levels, side)


def content_key(sample: Sample) -> str:
    """Hexadecimal digits that follow the image's pixels, and not its name or place.

    The first 64 are a digest of what is stored. More follow where the pixels also depend on how
    that is read, so that features of another reading are not reused, and can still be forgotten.

    Raises:
        UnreadableImage: If the file cannot be opened.
    """
    if sample.problem:
        raise UnreadableImage(sample.path, sample.problem)
    with reading(sample.path):
        if is_feature_file(sample.path):
            return features_key(sample)
        if isinstance(sample.part, Tile):
            status = sample.path.stat()
            slide = _slide_digest(sample.path, status.st_mtime_ns, status.st_size)
            return hashlib.sha256(f"{slide}#{sample.part}".encode()).hexdigest()
        if sample.part is not None:
            return hashlib.sha256(_read_patch(sample.path, sample.part).tobytes()).hexdigest()
        return digest_of(sample.path) + _manner(sample).encode().hex()


def _manner(sample: Sample) -> str:
    """How the file is read. Change the word when a change to its reader changes any pixels."""
    if is_dicom(sample.path):
        return "dicom"
    with suppress(UnreadableImage), reading(sample.path):  # A damaged file gives no features.
        kind = pictures.kind_of(sample.path)
        return kind + "".join(f" {level:g}" for level in sample.levels or ()) * (kind == "deep")
    return ""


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


@lru_cache(maxsize=4096)
def _slide_digest(path: Path, modified: int, size: int) -> str:
    """OpenSlide's own hash covers the other files of a slide that has several."""
    return digest_of(path) + open_slide(path).quickhash
