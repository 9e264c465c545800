"""A folder of images, with a subfolder for each class."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path

from tada.data.feature_files import is_feature_file
from tada.data.images import dicom, pannuke
from tada.data.kinds import is_dicom, is_image
from tada.data.listing import walk
from tada.data.masks.companions import Companions
from tada.data.sample import Row, Split
from tada.data.splits import split_folders
from tada.data.taxonomy import class_key
from tada.runtime.errors import TadaError

_LC25000_LEVELS = {"lung_colon_image_set", "colon_image_sets", "lung_image_sets"}


def read_folder(root: Path) -> Iterator[Row]:
    """The images and slides below ``root``; where it has none, stacks of patches, or features."""
    root, names = root.absolute(), list(walk(root))
    splits = split_folders({name.rpartition("/")[0] for name in names})
    rows = _images(root, names, splits)
    if first := next(rows, None):
        return chain([first], rows)
    stacks = [name for name in names if name.rpartition("/")[2] == pannuke.IMAGES]
    if not stacks:
        return _feature_files(root, names, splits)
    return chain(*(pannuke.read_patches(root / n, n, _meaning(n, splits)[1]) for n in stacks))


def _images(root: Path, names: Sequence[str], splits: Mapping[str, Split]) -> Iterator[Row]:
    companions = Companions(root, names)
    slides: set[tuple[Path, str]] = set()
    for name in names:
        if not is_image(path := root / name) or _is_mask(path) or companions.has(name):
            continue
        if is_dicom(path) and (series := dicom.describe(path).slide):
            if (path.parent, series) in slides:  # each level of a DICOM slide is a file
                continue
            slides.add((path.parent, series))
        label, split = _meaning(name, splits)
        place = f"{root.name}/{name}"
        yield Row(name, path, place, label, split=split, masks=companions.masks(name))


def _feature_files(root: Path, names: Sequence[str], splits: Mapping[str, Split]) -> Iterator[Row]:
    for name in names:
        if is_feature_file(root / name):
            label, split = _meaning(name, splits)
            yield Row(name, root / name, f"{root.name}/{name}", label, split=split)


def _meaning(name: str, splits: Mapping[str, Split]) -> tuple[str, Split]:
    """The first folder that is no split names the class."""
    folders = [part for part in name.split("/")[:-1] if part not in _LC25000_LEVELS]
    label = next((part for part in folders if part not in splits), "")
    return label, "test" if "test" in map(splits.get, folders) else "train"


def _is_mask(path: Path) -> bool:
    return path.parent.name == "masks" and path.parent.with_name("images").is_dir()


def check_depth(root: Path, rows: Collection[Row], classes: Collection[str]) -> None:
    """Refuse the folder around the class folders, as unpacking an archive often leaves it."""
    labels = {row.label for row in rows}
    if len(labels) != 1 or not (label := labels.pop()) or class_key(label) in classes:
        return
    if all(row.path.parent.name != label and f"{label}/" in row.name for row in rows):
        raise TadaError(
            f'{root}: every image is in a subfolder of "{label}", which would be the only class. '
            f"Give {root / label} as the data, or add the class under `classes:` in the config."
        )
