"""Nuclei that are stored as a number for each pixel: in images, .mat files and .npy files."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps

from tada.data.images import pictures
from tada.data.images.pannuke import open_array
from tada.data.images.pixels import check_area
from tada.data.kinds import suffix
from tada.data.limits import MAX_CLASSES, MAX_PIXELS
from tada.data.loading import reading
from tada.data.masks.instances import Nuclei, are_several, class_name
from tada.data.sample import Masks, UnreadableImage
from tada.runtime.wording import counted

CONSEP = (
    "other",
    "inflammatory",
    "healthy epithelial",
    "malignant epithelial",
    "fibroblast",
    "muscle",
    "endothelial",
)
LIZARD: tuple[str, ...] = (
    "neutrophil",
    "epithelial",
    "lymphocyte",
    "plasma",
    "eosinophil",
    "connective",
)
PANNUKE = ("neoplastic", "inflammatory", "connective", "dead", "epithelial")

_MOST_MAT_VALUES = 4 * MAX_PIXELS

_FEW_NUMBERS = 32
"""A mask with no more numbers than this may hold classes, or black and white, and not nuclei."""


class _Maps(NamedTuple):
    """A number for each pixel's nucleus and for its class.

    Attributes:
        names: The classes from number 1, if this is the format of a public set. In each of
            those, every nucleus is outlined.
    """

    instances: np.ndarray
    classes: np.ndarray | None = None
    names: tuple[str, ...] = ()


def read(masks: Masks, size: tuple[int, int]) -> tuple[Nuclei, bool | None]:
    """The nuclei of an image of this width and height, and True if the format holds them all."""
    maps = _maps(masks.instances, masks.part)
    numbers = _checked(maps.instances, masks.instances, size)
    ids, instances = np.unique(numbers[numbers > 0]), np.zeros_like(numbers)
    instances[numbers > 0] = ids.searchsorted(numbers[numbers > 0]) + 1
    if len(ids) <= _FEW_NUMBERS and not maps.names:
        from scipy.ndimage import label

        pieces, count = label(instances, np.ones((3, 3)))
        if ids.tolist() in ([1], [255], [65535]):  # black and white
            instances = pieces
        elif count > 2 * len(ids) + 3:
            raise UnreadableImage(
                masks.instances,
                f"its {count:,} separate nuclei share {counted(len(ids), 'number')}, and each "
                "needs its own. It may be the mask of `classes`, swapped with that of `instances`",
            )
    instances = _split_shared(instances)
    source, classes = masks.classes or masks.instances, maps.classes
    part = masks.part if masks.class_part is None else masks.class_part
    if (source, part) != (masks.instances, masks.part):
        with reading(source):
            other = _maps(source, part)
        classes = other.instances if other.classes is None else other.classes
    votes = np.zeros(instances.max(), int)
    if classes is not None:
        votes = _commonest(instances, _checked(classes, source, size), source)
    names = dict(masks.numbers) or dict(enumerate(maps.names, 1))
    labels = [class_name(number, names, source) for number in votes.tolist()]
    return Nuclei.of(instances, labels), bool(maps.names) or None


def _split_shared(instances: np.ndarray) -> np.ndarray:
    """Number anew the nuclei that share a number, as they do once numbers are cast to 8 bits."""
    from scipy.ndimage import find_objects
    from skimage.measure import label

    pieces, count = label(instances, return_num=True, connectivity=2)
    stated = last = int(instances.max())
    if count == stated:
        return instances
    numbers = np.zeros(count + 1, int)
    numbers[pieces] = instances
    boxes = np.array([(x.start, y.start, x.stop, y.stop) for y, x in find_objects(pieces)])
    order = np.argsort(numbers[1:], kind="stable")
    for own in np.split(order, np.flatnonzero(np.diff(numbers[1:][order])) + 1):
        if len(own) > 1 and are_several(boxes[own]):
            numbers[own[1:] + 1], last = last + np.arange(1, len(own)), last + len(own) - 1
    # The side of an image can cut a bent nucleus or two into distant pieces.
    return numbers[pieces] if last > stated + 2 or stated == 255 else instances


def _commonest(instances: np.ndarray, classes: np.ndarray, path: Path) -> np.ndarray:
    """The class of most of each nucleus's pixels that have one; 0 if none has."""
    votes, voting = np.zeros(instances.max(), int), (instances > 0) & (classes > 0)
    kinds, kind = np.unique(classes[voting], return_inverse=True)
    if len(kinds) > min(MAX_CLASSES, 2 * len(votes) + 1):
        raise UnreadableImage(
            path,
            f"it has {len(kinds):,} classes for {len(votes):,} nuclei. "
            "Are `instances` and `classes` swapped, or was the mask resized with smoothing",
        )
    pairs, pixels = np.unique((instances[voting] - 1) * len(kinds) + kind, return_counts=True)
    nucleus, kind = np.divmod(pairs[np.argsort(-pixels, kind="stable")], max(len(kinds), 1))
    nucleus, first = np.unique(nucleus, return_index=True)
    votes[nucleus] = kinds[kind[first]]
    return votes


def _checked(values: np.ndarray, path: Path, size: tuple[int, int]) -> np.ndarray:
    if values.shape != size[::-1]:
        shape = " x ".join(map(str, values.shape[::-1]))
        raise UnreadableImage(
            path, f"this mask is {shape} pixels, and its image is {size[0]} x {size[1]}"
        )
    if values.dtype.kind not in "buif" or not (
        (values >= 0).all() and (values < 2.0**53).all() and (values == np.round(values)).all()
    ):
        raise UnreadableImage(path, "a mask must hold whole numbers, with 0 for no nucleus")
    return values.astype(np.int64)


def _maps(path: Path, part: int | None) -> _Maps:
    match suffix(path.name):
        case ".mat":
            return _matlab(path)
        case ".npy":
            return _numpy(path, part)
    return _Maps(_picture(path))


def _picture(path: Path) -> np.ndarray:
    """The stored numbers: of a palette image the indices, and not the colours."""
    if pictures.kind_of(path) == "deep":
        return _one_plane(np.asarray(pictures.read(path)), path)
    with path.open("rb") as file, Image.open(file, formats=("PNG", "TIFF", "BMP", "JPEG")) as image:
        check_area(path, *image.size)
        if image.format in ("JPEG", "MPO") or "jpeg" in str(image.info.get("compression")):
            raise UnreadableImage(path, "JPEG blurs the numbers of a mask. Export it as PNG")
        if getattr(image, "n_frames", 1) > 1:
            raise UnreadableImage(path, "this mask holds several planes. Export one to a file")
        upright = ImageOps.exif_transpose(image)
    return _one_plane(np.asarray(upright), path)


def _one_plane(values: np.ndarray, path: Path) -> np.ndarray:
    if (values := np.atleast_3d(values)).shape[2] in (2, 4):  # The last is alpha.
        values = values[..., :-1] * (values[..., -1:] > 0)
    if (values != values[..., :1]).any():
        raise UnreadableImage(
            path, "this mask is in colour. Export its numbers, as a grey or indexed PNG or TIFF"
        )
    return values[..., 0]


def _matlab(path: Path) -> _Maps:
    """Classes are a ``type_map``, or a list: Lizard's by ``id``, HoVer-Net's by ``inst_uid``."""
    from scipy.io import loadmat, whosmat

    with path.open("rb") as file:
        if file.read(10) == b"MATLAB 7.3":
            raise UnreadableImage(path, "it is in MATLAB's format 7.3. Save it with '-v7'")
        shapes = {name: shape for name, shape, _ in whosmat(file)}
        wanted = shapes.keys() & {"inst_map", "type_map", "id", "class", "inst_uid", "inst_type"}
        if "inst_map" not in wanted:
            raise UnreadableImage(path, f"it has no inst_map, but {', '.join(shapes) or 'nothing'}")
        if sum(np.prod(shapes[name], dtype=float) for name in wanted) > _MOST_MAT_VALUES:
            raise UnreadableImage(path, f"it is over the limit of {MAX_PIXELS // 10**6} megapixels")
        stored = loadmat(file, variable_names=wanted)
    instances = stored["inst_map"]
    if "type_map" in wanted:
        # Others copy CoNSeP's layout for classes of their own, so only its names give it away.
        as_published = "inst_centroid" in shapes and re.fullmatch(r"(train|test)_\d+", path.stem)
        is_consep = as_published or "consep" in str(path).lower()
        return _Maps(instances, stored["type_map"], CONSEP if is_consep else ())
    keys, names = ("id", "class"), LIZARD
    if not wanted.issuperset(keys):
        keys, names = ("inst_uid", "inst_type"), ()
    if not wanted.issuperset(keys):
        return _Maps(instances)
    ids, classes = (stored[key].ravel().tolist() for key in keys)
    if len(ids) != len(classes):
        raise UnreadableImage(path, f"it has {len(ids):,} ids and {len(classes):,} classes")
    by_id = dict(zip(ids, classes, strict=True))
    present, pixels = np.unique(instances, return_inverse=True)
    return _Maps(instances, np.array([by_id.get(i, 0) for i in present.tolist()])[pixels], names)


def _numpy(path: Path, part: int | None) -> _Maps:
    """One map; nuclei and classes as two channels; or PanNuke's six, the last the background."""
    values = open_array(path)
    if part is not None:
        if part >= len(values):
            raise UnreadableImage(path, f"it has no mask {part}")
        values = values[part]
    if values.ndim != 2 and values.shape[2:] not in ((1,), (2,), (6,)):
        raise UnreadableImage(
            path,
            f"its shape is {values.shape}, and a mask is (height, width), or has 2 or 6 channels. "
            f"Name one mask of a stack like {path.name}#0",
        )
    check_area(path, values.shape[1], values.shape[0])
    values = np.atleast_3d(np.array(values))
    if values.shape[2] <= 2:
        return _Maps(values[..., 0], values[..., 1] if values.shape[2] == 2 else None)
    # Each class numbers its nuclei for itself. Where two overlap, the first class has the pixel.
    channel = (values[..., :5] != 0).argmax(axis=2)
    ids = np.take_along_axis(values, channel[..., None], 2)[..., 0]
    ids = _checked(ids, path, (ids.shape[1], ids.shape[0]))
    return _Maps((ids > 0) * (5 * ids + channel), (ids > 0) * (channel + 1), PANNUKE)
