"""PanNuke as downloaded: for each fold, .npy files of images, tissue types and masks."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from tada.data.images.pixels import as_bytes, check_area
from tada.data.limits import MAX_SAMPLES
from tada.data.sample import Masks, Row, Split, UnreadableImage
from tada.runtime.errors import TadaError

IMAGES = "images.npy"


def open_array(path: Path) -> np.ndarray:
    """Map the file into memory. One that holds Python objects is refused, and never unpickled."""
    try:
        return np.lib.format.open_memmap(path, "r")
    except (ValueError, SyntaxError, EOFError) as error:
        cause = f"it is cut short, or is no .npy file of plain numbers or text ({error})"
        raise UnreadableImage(path, cause) from error


def read_patches(path: Path, name: str, split: Split = "train") -> Iterator[Row]:
    """A row for each patch, with its tissue type as the label."""
    shape = open_array(path).shape
    if len(shape) != 4 or shape[3] != 3 or shape[0] > MAX_SAMPLES:
        raise TadaError(
            f"{path} has the shape {shape}. A stack of images is (patches, height, width, 3), "
            f"with at most {MAX_SAMPLES:,} patches."
        )
    apart = path.parent.parent.parent / "masks" / path.parent.name / "masks.npy"
    masks = next(filter(Path.is_file, (path.with_name("masks.npy"), apart)), None)
    types = path.with_name("types.npy")
    for other in filter(Path.is_file, filter(None, (masks, types))):
        if (count := open_array(other).shape[:1]) != shape[:1]:
            raise TadaError(f"{path} has {shape[0]:,} patches, and {other} has {sum(count):,}.")
    tissues = open_array(types).astype(str).tolist() if types.is_file() else [""] * shape[0]
    for index, tissue in enumerate(tissues):
        place, own = f"{name}#{index}", Masks(masks, part=index) if masks else None
        yield Row(place, path, place, str(tissue), split=split, part=index, masks=own)


def read_patch(path: Path, index: int) -> np.ndarray:
    """``(height, width, 3)`` bytes. PanNuke stores 0 to 255 as floating-point numbers."""
    if index >= len(patches := open_array(path)):
        raise UnreadableImage(path, f"it has no patch {index}")
    check_area(path, patches.shape[2], patches.shape[1])
    return as_bytes(np.array(patches[index]))
