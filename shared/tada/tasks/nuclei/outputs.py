"""The files of one image's or slide's nuclei: masks, QuPath's GeoJSON, and a picture."""

import math
import zlib
from array import array
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tifffile
from PIL import Image, ImageDraw

from tada.data import geojson
from tada.data.drawings.files import is_prediction
from tada.data.masks.instances import Nuclei
from tada.data.masks.outlines import trace
from tada.runtime.errors import TadaError
from tada.runtime.files import Format, replacing
from tada.tasks.nuclei.findings import count_by_class
from tada.tasks.nuclei.overlay import colours, outlined, write_overlay
from tada.tasks.nuclei.slides import ScaledSlide
from tada.tasks.nuclei.tiles import CORE, Nucleus, one_by_one, paint

OUTLINES = Format("outlines of nuclei", 1)

_OVERVIEW_SIDE = 2000


class Files(NamedTuple):
    instances: Path
    classes: Path
    outlines: Path
    overlay: Path

    @classmethod
    def named(cls, folder: Path, stem: str, *, tiff: bool) -> "Files":
        masks = (f"{stem}-{kind}.{'tif' if tiff else 'png'}" for kind in ("instances", "classes"))
        return cls(*(folder / name for name in (*masks, f"{stem}.geojson", f"{stem}-overlay.png")))


def check_outlines(path: Path) -> None:
    """Refuse to replace outlines that a person has corrected: QuPath drops the format's name."""
    if path.exists() and not is_prediction(path):
        raise TadaError(f"{path} has been edited since it was predicted. Move it away.")


def write_image(files: Files, image: Image.Image, nuclei: Nuclei, classes: Sequence[str]) -> Files:
    """Write the nuclei of ``image``, and return the files. Too many for a PNG go into a TIFF."""
    many = nuclei.count > np.iinfo(np.uint16).max
    if many:
        files = files._replace(instances=files.instances.with_suffix(".tif"))
    with replacing(files.instances) as draft:
        numbers = Image.fromarray(nuclei.instances.astype(np.int32 if many else np.uint16))
        numbers.save(draft, compression="tiff_adobe_deflate")
    with replacing(files.classes) as draft:
        mask = Image.fromarray((nuclei.class_map(classes) + 1).astype(_class_type(classes)))
        if mask.mode == "L":
            mask.putpalette(bytes(3) + colours(len(classes)).tobytes())
        mask.save(draft)
    for _ in _outlining(files.outlines, one_by_one(nuclei), classes, step=1):
        pass
    counts = count_by_class(nuclei, classes)
    write_overlay(files.overlay, outlined(image, nuclei, classes), classes, counts)
    return files


def write_slide(
    files: Files, scan: ScaledSlide, nuclei: Iterable[Nucleus], classes: Sequence[str]
) -> None:
    """Write a slide's nuclei as they come. The masks are tiled TIFFs at the scale of the model."""
    shrink = max(1, max(scan.shape) / _OVERVIEW_SIDE)
    height, width = (math.ceil(length / shrink) for length in scan.shape)
    picture = Image.fromarray(scan.slide.overview(scan.step * shrink, (width, height)))
    draw, palette, kinds = ImageDraw.Draw(picture), colours(len(classes)).tolist(), array("H", [0])

    def noted() -> Iterator[Nucleus]:
        for nucleus in _outlining(files.outlines, nuclei, classes, scan.step):
            kinds.append(classes.index(nucleus.label) + 1)
            y, x = (np.array(nucleus.mask.shape) / 2 + nucleus[:2]) / shrink
            draw.circle((x, y), 4 / shrink + 0.5, tuple(palette[kinds[-1] - 1]))
            yield nucleus

    _write_tiles(files.instances, _tiles(noted(), scan.shape), scan, np.uint32)
    class_of = np.array(kinds, _class_type(classes))
    with tifffile.TiffFile(files.instances) as written:
        tiles = written.pages.first.segments(maxworkers=1, buffersize=1)
        _write_tiles(files.classes, (class_of[tile] for tile, _, _ in tiles), scan, class_of.dtype)
    counts = np.bincount(class_of, minlength=len(classes) + 1)[1:]
    write_overlay(files.overlay, picture, classes, counts)


def _outlining(
    path: Path, nuclei: Iterable[Nucleus], classes: Sequence[str], step: float
) -> Iterator[Nucleus]:
    """Pass the nuclei on, and write each as a detection, numbered as in the instance mask."""
    palette = dict(zip(classes, colours(len(classes)).tolist(), strict=True))
    with geojson.writing(path, OUTLINES) as add:
        for number, nucleus in enumerate(nuclei, 1):
            figures = {"number": number, "confidence": round(nucleus.confidence, 4)}
            properties: dict[str, Any] = {
                "objectType": "detection",
                "classification": {"name": nucleus.label, "color": palette[str(nucleus.label)]},
                "measurements": {k: v for k, v in figures.items() if not math.isnan(v)},
            }
            add(trace(nucleus.mask, nucleus.left, nucleus.top, step), properties)
            yield nucleus


def _tiles(nuclei: Iterator[Nucleus], shape: tuple[int, int]) -> Iterator[np.ndarray]:
    """The instance mask, a core at a time, from nuclei that come by rows of cores."""
    numbered = enumerate(nuclei, 1)
    waiting: list[tuple[int, Nucleus]] = []
    for top in range(0, shape[0], CORE):
        # Once a nucleus lies three rows down, none that is to come can reach up into this one.
        while not (waiting and waiting[-1][1].top >= top + 3 * CORE):
            if (following := next(numbered, None)) is None:
                break
            waiting.append(following)
        row = [(number, nucleus) for number, nucleus in waiting if nucleus.top < top + CORE]
        for left in range(0, shape[1], CORE):
            near = (item for item in row if -2 * CORE < item[1].left - left < CORE)
            yield paint(near, top, left, (CORE, CORE))
        waiting = [item for item in waiting if item[1].box[0].stop > top + CORE]


def _write_tiles(path: Path, tiles: Iterable[np.ndarray], scan: ScaledSlide, kind: Any) -> None:
    def packed(tile: np.ndarray) -> bytes:
        return zlib.compress(tile.astype(kind).tobytes(), 1)

    blank = packed(np.zeros((CORE, CORE)))
    per_cm = 1e4 / (scan.mpp * scan.step) if scan.mpp else None
    with replacing(path) as draft:
        tifffile.imwrite(
            draft,
            (packed(tile) if tile.any() else blank for tile in tiles),
            shape=scan.shape,
            dtype=kind,
            tile=(CORE, CORE),
            compression="zlib",
            bigtiff=True,
            resolution=(per_cm, per_cm) if per_cm else None,
            resolutionunit="centimeter" if per_cm else None,
        )


def _class_type(classes: Sequence[str]) -> np.dtype:
    return np.min_scalar_type(len(classes))
