"""From numbered nuclei to the distance maps that the network learns, and back by a watershed.

Every step is local, so that a tile gives the same nuclei as the whole image.
"""

import numpy as np
from scipy import ndimage
from skimage.segmentation import watershed

FOREGROUND = 0.5
CORE = 0.47
LEAST_CORE, LEAST_AREA = 4, 20
"""In pixels."""

BLANK_SIDE, BLANK_RANGE = 49, 8
"""A square wider than a nucleus, and the grey levels within which it shows nothing."""


def distance_maps(instances: np.ndarray) -> np.ndarray:
    """``(3, height, width)``, and 0 outside the nuclei.

    HoVer-Net's horizontal and vertical offsets from the centre, from -1 to 1 across each nucleus;
    and the distance from the nucleus's edge, which is 1 at its deepest.
    """
    maps = np.zeros((3, *instances.shape), np.float32)
    for number, box in enumerate(ndimage.find_objects(instances), 1):
        if box is None:
            continue
        inside = instances[box] == number
        rows, columns = inside.nonzero()
        depth = ndimage.distance_transform_edt(np.pad(inside, 1))[1:-1, 1:-1][inside]
        values = np.stack([columns - columns.mean(), rows - rows.mean(), depth])
        maps[:, *box][:, inside] = values / abs(values).max(1, keepdims=True).clip(min=1)
    return maps


def blank(pixels: np.ndarray) -> np.ndarray:
    """Where ``(height, width, 3)`` bytes show nothing, as in a black image or a slide's padding."""
    grey = pixels.max(axis=2)
    spread = ndimage.maximum_filter(grey, BLANK_SIDE) - ndimage.minimum_filter(grey, BLANK_SIDE)
    return ndimage.maximum_filter(spread <= BLANK_RANGE, BLANK_SIDE)


def separate(foreground: np.ndarray, distances: np.ndarray) -> np.ndarray:
    """Nuclei numbered from 1, from each pixel's probability of being in one and its distances."""
    inside = foreground > FOREGROUND
    height = distances[2]
    cores = _large(ndimage.label(inside & (height > CORE))[0], LEAST_CORE)
    return _large(watershed(-height, cores, mask=inside), LEAST_AREA)


def _large(numbered: np.ndarray, least: int) -> np.ndarray:
    """The regions of at least so many pixels, numbered without gaps."""
    kept = np.bincount(numbered.ravel()) >= least
    kept[0] = False
    return (kept.cumsum() * kept).astype(np.int32)[numbered]
