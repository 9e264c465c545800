"""Any picture as 8-bit RGB."""

from pathlib import Path

import numpy as np
from PIL import Image

from tada.data.limits import MAX_PIXELS
from tada.data.sample import UnreadableImage


def check_area(path: Path, width: int, height: int) -> None:
    """Refuse an image by its header, before it is decoded."""
    if width * height > MAX_PIXELS:
        raise UnreadableImage(
            path,
            f"{width:,} x {height:,} pixels is over the limit of {MAX_PIXELS // 10**6} megapixels. "
            "Reduce it, or save it as a tiled, pyramidal TIFF to have it read as a slide",
        )


def as_rgb(image: Image.Image) -> Image.Image:
    """Transparent parts become white, like glass."""
    if image.mode.startswith(("I", "F")):
        image = Image.fromarray(as_bytes(np.asarray(image)))
    if not image.has_transparency_data:
        return image.convert("RGB")
    white = Image.new("RGBA", image.size, "white")
    return Image.alpha_composite(white, image.convert("RGBA")).convert("RGB")


def as_bytes(values: np.ndarray) -> np.ndarray:
    """Scale to 0..255 from the range that the values were evidently stored in.

    Cameras put 10, 12 or 14 bits into 16-bit files, so that range is the smallest of these depths
    that holds the values, or 0..1 for fractions. Any other values are stretched.
    """
    fractions = values.dtype.kind == "f"
    values = np.nan_to_num(values.astype(np.float32), posinf=0, neginf=0)
    low, high = float(values.min()), float(values.max())
    tops = [1] * fractions + [2**bits - 1 for bits in (8, 10, 12, 14, 16)]
    if low >= 0 and high <= tops[-1]:
        low, high = 0, next(top for top in tops if top >= high)
    return stretch(values, low, high)


def stretch(values: np.ndarray, low: float, high: float) -> np.ndarray:
    """``low`` becomes 0 and ``high`` 255."""
    scaled = (np.asarray(values, np.float32) - low) * (255 / max(high - low, 1e-6))
    return scaled.clip(0, 255).round().astype(np.uint8)
