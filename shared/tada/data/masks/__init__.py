"""Annotated nuclei, from mask images, .mat and .npy files and QuPath's GeoJSON."""

from dataclasses import replace

import numpy as np

from tada.data.images import reading
from tada.data.kinds import suffix
from tada.data.masks import arrays, drawn
from tada.data.sample import Masks, Tile, UnreadableImage
from tada.nuclei.instances import Nuclei


def read_masks(
    masks: Masks, area: Tile | tuple[int, int], *, assume_complete: bool = False
) -> Nuclei:
    """The nuclei of an image, with their classes as the files and ``class_numbers`` spell them.

    Args:
        area: The tile of a slide, or the width and height of an image.
        assume_complete: What holds where neither the user nor the format says.

    Raises:
        UnreadableImage: With the file at fault and the cause.
    """
    with reading(masks.instances):
        if suffix(masks.instances.name) in drawn.SUFFIXES:
            nuclei, complete = drawn.read(masks.instances).within(area)
        elif isinstance(area, Tile):
            raise UnreadableImage(masks.instances, "the nuclei of a slide must be in GeoJSON")
        else:
            nuclei, complete = arrays.read(masks, area)
    complete = next(c for c in (masks.complete, complete, assume_complete) if c is not None)
    return nuclei if complete else replace(nuclei, known=np.asarray(nuclei.instances > 0))
