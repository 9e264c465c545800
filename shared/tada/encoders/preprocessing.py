"""From an image to the pixels that a model reads."""

import numpy as np
from PIL import Image
from pydantic import PositiveInt

from tada.data.sample import Scale
from tada.runtime.settings import Settings


class Preprocessing(Settings):
    """Resize the whole image to a square, bicubically; then ``(pixels / 255 - mean) / std``.

    Attributes:
        source_size: The usual shorter side of the source's images, before resizing.
        mpp: Their microns per pixel, before resizing.
    """

    size: PositiveInt
    mean: tuple[float, float, float]
    std: tuple[float, float, float]
    source_size: PositiveInt
    mpp: float | None = None

    @property
    def scale(self) -> Scale:
        return Scale(self.source_size, self.mpp)

    def pixels(self, image: Image.Image) -> np.ndarray:
        """``(3, size, size)`` bytes."""
        resized = image.convert("RGB").resize((self.size, self.size), Image.Resampling.BICUBIC)
        return np.asarray(resized).transpose(2, 0, 1).copy()
