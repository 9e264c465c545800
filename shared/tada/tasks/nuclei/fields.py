"""A sample's pixels and its annotated nuclei, at the scale of the model."""

from dataclasses import replace

import numpy as np
from PIL import Image

from tada.data.images.pixels import check_area
from tada.data.loading import load_image
from tada.data.masks import read_masks
from tada.data.masks.instances import Nuclei
from tada.data.sample import Sample, Scale, Tile


def load_pixels(sample: Sample, scale: Scale) -> np.ndarray:
    """``(height, width, 3)`` bytes. The masks are not opened.

    Raises:
        UnreadableImage: With the path and the cause.
    """
    return zoomed(load_image(sample), sample, scale)


def load_field(
    sample: Sample, scale: Scale, *, assume_complete: bool = False
) -> tuple[np.ndarray, Nuclei | None]:
    """:func:`load_pixels`, and the nuclei if any were annotated. Ignored ones are unknown pixels.

    Args:
        assume_complete: What holds where neither the user nor the format says whether every
            nucleus is outlined. It is always assumed of a test image, which cannot flatter a score.
    """
    image = load_image(sample)
    pixels = zoomed(image, sample, scale)
    if sample.masks is None:
        return pixels, None
    area = sample.part if isinstance(sample.part, Tile) else image.size
    nuclei, complete = read_masks(sample.masks, area)
    if complete is False or not (complete or assume_complete or sample.split == "test"):
        nuclei = replace(nuclei, known=nuclei.instances > 0)
    classes: dict[str | None, str | None] = {None: None, **dict(sample.masks.spellings)}
    nuclei = nuclei.only(np.array([label in classes for label in nuclei.labels]))
    nuclei = replace(nuclei, labels=tuple(classes[label] for label in nuclei.labels))
    return pixels, nuclei.resized(*pixels.shape[:2])


def zoomed(image: Image.Image, sample: Sample, scale: Scale) -> np.ndarray:
    """The sample's image with as many microns to a pixel as the source's images have."""
    width, height = (max(1, round(length * sample.zoom)) for length in image.size)
    if isinstance(sample.part, Tile):
        width = height = scale.side
    check_area(sample.path, width, height)
    return np.array(image.resize((width, height), Image.Resampling.BICUBIC))
