"""Annotated nuclei, from mask images, .mat and .npy files and outlines in GeoJSON or XML."""

from tada.data.kinds import suffix
from tada.data.loading import reading
from tada.data.masks import arrays, drawn
from tada.data.masks.instances import Nuclei
from tada.data.sample import Masks, Tile


def read_masks(masks: Masks, area: Tile | tuple[int, int]) -> tuple[Nuclei, bool | None]:
    """The nuclei of an image, with their classes as the files and ``class_numbers`` spell them.

    Args:
        area: The tile of a slide, or the width and height of an image.

    Returns:
        The nuclei, as if they were all there are; and whether they are, if the user or else the
        format says.

    Raises:
        UnreadableImage: With the file at fault and the cause.
    """
    complete: bool | None
    with reading(masks.instances):
        if isinstance(area, Tile) or suffix(masks.instances.name) in drawn.SUFFIXES:
            drawing = drawn.read(masks)
            nuclei, complete = drawing.within(area), drawing.has_regions or None
        else:
            nuclei, complete = arrays.read(masks, area)
    return nuclei, complete if masks.complete is None else masks.complete
