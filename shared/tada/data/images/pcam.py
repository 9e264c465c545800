"""PatchCamelyon as downloaded: for each split, HDF5 files of patches and labels, and a CSV."""

import csv
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from tada.data.images.pixels import check_area
from tada.data.limits import MAX_SAMPLES
from tada.data.sample import Row, Split, UnreadableImage
from tada.runtime.errors import TadaError
from tada.runtime.extras import require

CLASSES = ("normal", "tumour")


def patch_files(data: Path) -> list[Path]:
    """The files of patches that ``data`` is or holds."""
    if data.is_file():
        return [data] if data.suffix == ".h5" else []
    files = sorted(data.glob("[!.]*_x.h5"))
    if not files and (packed := next(data.glob("*_x.h5.gz"), None)):
        raise TadaError(f"{packed} is compressed. Unpack the .h5.gz files first, with gunzip.")
    return files


def read_patches(path: Path) -> Iterator[Row]:
    """A row for each patch. Its slide stands for the patient; ``valid`` is held out as test."""
    path, stem = path.absolute(), path.name.removesuffix("_x.h5")
    split: Split = "test" if stem.endswith(("_test", "_valid")) else "train"
    count = _count(path)
    labels = _labels(path.with_name(f"{stem}_y.h5")) or [""] * count
    slides = _slides(path.with_name(f"{stem}_meta.csv")) or [""] * count
    if not count == len(labels) == len(slides):
        raise TadaError(
            f"{path} has {count:,} patches, but the files beside it have {len(labels):,} labels "
            f"and {len(slides):,} rows. Download them again."
        )
    for index, (label, slide) in enumerate(zip(labels, slides, strict=True)):
        name = f"{path.name}#{index}"
        yield Row(name, path, name, label, slide, split, index)


def read_patch(path: Path, index: int) -> np.ndarray:
    with require("h5py", extra="hdf5").File(path) as file:
        if index >= len(patches := file["x"]):
            raise UnreadableImage(path, f"it has no patch {index}")
        check_area(path, patches.shape[2], patches.shape[1])
        return patches[index]


def _count(path: Path) -> int:
    try:
        with require("h5py", extra="hdf5").File(path) as file:
            count, _, _, _ = file["x"].shape
    except (OSError, KeyError, ValueError) as error:
        raise TadaError(
            f'{path} is not a PCam file of patches: one named *_x.h5, with an array "x" of shape '
            f"(patches, height, width, 3) ({error})."
        ) from error
    if count > MAX_SAMPLES:
        raise TadaError(f"{path} has more than {MAX_SAMPLES:,} patches. Use a part of it.")
    return count


def _labels(path: Path) -> list[str]:
    if not path.exists():
        if path.with_suffix(".h5.gz").exists():
            raise TadaError(f"{path}.gz is compressed. Unpack it first, with gunzip.")
        return []
    try:
        with require("h5py", extra="hdf5").File(path) as file:
            return [CLASSES[value] for value in file["y"][:].ravel().tolist()]
    except (OSError, KeyError, IndexError, TypeError) as error:
        raise TadaError(f'{path} has no array "y" of zeros and ones ({error}).') from error


def _slides(path: Path) -> list[str]:
    if not path.exists():
        return []
    with path.open(newline="", encoding="utf-8-sig", errors="replace") as file:
        return [row.get("wsi") or "" for row in csv.DictReader(file)]
