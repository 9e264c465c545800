"""Images that a program holds: arrays, tensors, and the items of a PyTorch ``Dataset``."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from tada.data.images.pixels import as_rgb
from tada.data.limits import MAX_SAMPLES
from tada.data.tables.spreadsheet import write_csv
from tada.runtime.console import progress
from tada.runtime.errors import TadaError

Normalisation = tuple[Sequence[float], Sequence[float]]
"""The mean and the standard deviation of each channel."""

_CHANNELS = (1, 3, 4)
_SLACK = 0.25
"""How far bicubic resizing may take a pixel beyond 0 and 1."""


def is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray) or hasattr(value, "detach")


def as_array(value: Any) -> np.ndarray:
    if not isinstance(value, np.ndarray):
        value = (value.float() if value.is_floating_point() else value).detach().cpu().numpy()
    return value


def pictures_in(value: Any, normalised: Normalisation | None = None) -> Iterator[Image.Image]:
    """An image or a batch, with its channels first or last, or grey without any.

    Args:
        normalised: What to undo in floating-point values, which are otherwise from 0 to 1.
    """
    pixels = as_array(value)
    if pixels.ndim == 3 and pixels.shape[0] in _CHANNELS and pixels.shape[2] not in _CHANNELS:
        pixels = pixels.transpose(1, 2, 0)
    if pixels.ndim == 2 or (pixels.ndim == 3 and pixels.shape[2] in _CHANNELS):
        pixels = _as_bytes(np.atleast_3d(pixels), normalised)
        yield Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    elif pixels.ndim == 3 or (pixels.ndim == 4 and {*pixels.shape[1::2]} & {*_CHANNELS}):
        for image in pixels:
            yield from pictures_in(image, normalised)
    else:
        raise TadaError(
            f"An array of shape {pixels.shape} is no image. Give (height, width, 3) or "
            "(3, height, width), or a batch of those."
        )


def _as_bytes(pixels: np.ndarray, normalised: Normalisation | None) -> np.ndarray:
    if pixels.dtype == np.uint8:
        return pixels
    values = pixels / 255 if pixels.dtype.kind in "iu" else pixels
    if normalised and pixels.dtype.kind == "f":
        values = values * np.array(normalised[1]) + np.array(normalised[0])
    if not -_SLACK <= values.min() <= values.max() <= 1 + _SLACK:
        remedy = "If they are normalised already, pass `normalised=True`."
        raise TadaError(
            f"An image has {pixels.dtype} values from {pixels.min():.3g} to {pixels.max():.3g}. "
            "Give whole numbers from 0 to 255, or fractions from 0 to 1. "
            + ("They are not normalised with the model's mean and std." if normalised else remedy)
        )
    return (values.clip(0, 1) * 255).round().astype(np.uint8)


def write_dataset(
    dataset: Any, folder: Path, classes: Sequence[str], normalised: Normalisation | None
) -> Path:
    """Write the images and a table of them into a new ``folder``, and return the table.

    An item is an image, or an image and its label: a name, None, or a number. That counts in the
    dataset's own ``classes`` if it has any, and a negative one is no label.
    """
    names = getattr(dataset, "classes", classes)
    count = len(dataset) if hasattr(dataset, "__len__") else 0
    indexed = count and hasattr(dataset, "__getitem__") and not hasattr(dataset, "__iter__")
    items = map(dataset.__getitem__, range(count)) if indexed else dataset
    rows = []
    folder.mkdir()
    with progress("Reading the dataset", count) as advance:
        for index, item in enumerate(items):
            if index == MAX_SAMPLES:
                raise TadaError(f"The dataset has over {MAX_SAMPLES:,} items. Use a part of it.")
            image, label, *_ = (*item, None) if isinstance(item, tuple | list) else (item, None)
            place, file = f"Item {index} of the dataset", f"item-{index}.png"
            found = list(pictures_in(image, normalised)) if is_array(image) else [image]
            if len(found) != 1 or not isinstance(found[0], Image.Image):
                raise TadaError(f"{place} is not one image, or one image and its label.")
            picture = ImageOps.exif_transpose(found[0])
            picture = picture if picture.mode.startswith("I;16") else as_rgb(picture)
            picture.save(folder / file, compress_level=1)
            rows.append((file, _name(label, names, place)))
            advance(1)
    write_csv(folder / "dataset.csv", ("path", "label"), rows)
    return folder / "dataset.csv"


def _name(label: Any, classes: Sequence[str], place: str) -> str:
    if label is None or isinstance(label, str):
        return label or ""
    numbers = np.ravel(as_array(label) if is_array(label) else label)
    if len(numbers) != 1 or numbers[0] % 1 or numbers[0] >= len(classes):
        raise TadaError(
            f"{place} has the label {label}. Give a class's name, its number from 0 to "
            f"{len(classes) - 1}, or None."
        )
    return str(classes[int(numbers[0])]) if numbers[0] >= 0 else ""
