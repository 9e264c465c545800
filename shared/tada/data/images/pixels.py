"""Any picture as 8-bit RGB."""

import math
from itertools import count
from pathlib import Path

import numpy as np
from PIL import Image

from tada.data.limits import MAX_PIXELS
from tada.data.sample import Levels, UnreadableImage

FRACTIONS = (0, 1)


def check_area(path: Path, width: int, height: int) -> None:
    """Refuse an image by its header, before it is decoded."""
    if width * height > MAX_PIXELS:
        raise UnreadableImage(
            path,
            f"{width:,} x {height:,} pixels is over the limit of {MAX_PIXELS // 10**6} megapixels. "
            "Reduce it, or save it as a tiled, pyramidal TIFF to have it read as a slide",
        )


def as_rgb(image: Image.Image | np.ndarray, levels: Levels | None = None) -> Image.Image:
    """Transparent parts become white, like glass. See :func:`as_bytes` for ``levels``."""
    if isinstance(image, np.ndarray) or image.mode.startswith(("I", "F")):
        image = Image.fromarray(as_bytes(np.asarray(image), levels))
    if not image.has_transparency_data:
        return image.convert("RGB")
    white = Image.new("RGBA", image.size, "white")
    return Image.alpha_composite(white, image.convert("RGBA")).convert("RGB")


def as_bytes(values: np.ndarray, levels: Levels | None = None) -> np.ndarray:
    """Scale to 0..255 from ``levels``, or from the image's own. Fractions are always 0 to 1."""
    if values.dtype == np.uint8:
        return values
    own = levels_of(values)
    scaled = stretch(values, *(own if own == FRACTIONS or not levels else levels))
    if _has_alpha(values):
        scaled[..., -1] = stretch(values[..., -1], 0, values[..., -1].max() or 1)
    return scaled


def levels_of(values: np.ndarray) -> Levels:
    """The range that the values were evidently stored in, leaving out a few hot pixels.

    Cameras put 10, 12 or 14 bits into 16-bit files, so it is the smallest such depth that holds
    the values, or 0 to 1 for fractions. Negative values give a power of two at either end.
    """
    low, high = extremes(values)
    if low < -0.05 * high:  # more than the overshoot of resampling
        return -(2.0 ** math.ceil(math.log2(-low))), 2.0 ** math.ceil(math.log2(max(high, 1)))
    if values.dtype.kind == "f" and high < 2:
        return FRACTIONS
    slack = 1.05 if values.dtype.kind == "f" else 1
    return 0, next(2**bits - 1 for bits in count(8, 2) if slack * (2**bits - 1) >= high)


def extremes(values: np.ndarray) -> Levels:
    """The lowest and highest value, but for one pixel and a thousandth of them at either end."""
    step = max(1, min(values.shape[:2]) // 512)
    values = np.atleast_3d(values[..., :-1] if _has_alpha(values) else values)[::step, ::step]
    finite = values[np.isfinite(values)]
    if not finite.size:
        return 0, 0
    spared = min(finite.size // 1000 + values.shape[2], (finite.size - 1) // 8)
    finite.partition((spared, -1 - spared))
    return float(finite[spared]), float(finite[-1 - spared])


def stretch(values: np.ndarray, low: float, high: float) -> np.ndarray:
    """``low`` becomes 0 and ``high`` 255."""
    scaled = np.asarray(values, np.result_type(values, np.float32)) - float(low)
    scaled *= 255 / (float(high) - float(low) or 1e-6)
    return np.nan_to_num(scaled.clip(0, 255).round(), copy=False).astype(np.uint8)


def _has_alpha(values: np.ndarray) -> bool:
    return values.shape[2:] in ((2,), (4,))
