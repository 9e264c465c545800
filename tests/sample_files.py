"""Generated images, slides and annotations for the tests of reading and predicting."""

import json
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pydicom
import tifffile
from PIL import Image

PINK, PURPLE, GLASS = (220, 130, 180), (110, 60, 150), (242, 242, 242)

Patch = tuple[int, int, int, int, tuple[int, int, int]]
"""Left, top, right, bottom and colour of a piece of tissue."""


def write_pictures(folder: Path, *names: str) -> None:
    """Small images, whose colour follows from their name."""
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        colour = zlib.crc32(name.encode()).to_bytes(4)
        Image.new("RGB", (8, 8), tuple(colour[:3])).save(folder / name)


def write_dicom(path, values, interpretation="MONOCHROME2", *, syntax=None, frame=None, **tags):
    """An image of these values; or with their shape and type, and ``frame`` as compressed data."""
    dataset = pydicom.Dataset()
    dataset.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
    dataset.set_pixel_data(values, interpretation, values.itemsize * 8)
    dataset.update(tags)
    if syntax:
        dataset.file_meta.TransferSyntaxUID = syntax
    if frame:
        dataset.PixelData = pydicom.encaps.encapsulate([frame])
    dataset.save_as(path, enforce_file_format=True)
    return path


def write_slide(
    path: Path, size: tuple[int, int], patches: Sequence[Patch], mpp: float | None = 0.5
) -> Path:
    """A pyramidal TIFF of glass with flat patches. Equal tiles are compressed only once."""
    side = 512
    packed: dict[tuple, bytes] = {}

    def tile(left: int, top: int, shrink: int) -> bytes:
        inside = tuple(
            (*np.clip(np.array(box) // shrink - (left, top, left, top), 0, side).tolist(), colour)
            for *box, colour in patches
        )
        inside = tuple(p for p in inside if p[0] < p[2] and p[1] < p[3])
        if inside not in packed:
            picture = Image.new("RGB", (side, side), GLASS)
            for *box, colour in inside:
                picture.paste(colour, box)
            packed[inside] = zlib.compress(picture.tobytes())
        return packed[inside]

    with tifffile.TiffWriter(path, bigtiff=True) as tiff:
        for shrink in (1, 4, 16):
            width, height = size[0] // shrink, size[1] // shrink
            scale = {"resolution": (1e4 / mpp / shrink,) * 2, "resolutionunit": 3} if mpp else {}
            tiff.write(
                (tile(x, y, shrink) for y in range(0, height, side) for x in range(0, width, side)),
                shape=(height, width, 3),
                dtype="uint8",
                tile=(side, side),
                compression="zlib",
                photometric="rgb",
                subfiletype=int(shrink > 1),
                metadata=None,
                **scale,
            )
    return path


def damage(slide: Path, level: int, tile: int) -> None:
    """Spoil one of the stored tiles, which count row by row."""
    with tifffile.TiffFile(slide) as tiff:
        offset = tiff.pages[level].dataoffsets[tile]
    with slide.open("r+b") as file:
        file.seek(offset)
        file.write(b"\xff" * 20)


def box(left: int, top: int, right: int, bottom: int) -> list[list[int]]:
    return [[left, top], [right, top], [right, bottom], [left, bottom], [left, top]]


def asap(*regions: tuple[str, list], kind="Polygon") -> str:
    """As ASAP saves them where the decimal mark is a comma; a region is a group and its points."""
    text = ""
    for number, (group, points) in enumerate(regions):
        text += f'<Annotation Name="Annotation {number}" Type="{kind}" PartOfGroup="{group}">'
        listed = (f'<Coordinate Order="{i}" X="{x},0" Y="{y}"/>' for i, (x, y) in enumerate(points))
        text += f"<Coordinates>{''.join(listed)}</Coordinates></Annotation>"
    return f"<ASAP_Annotations><Annotations>{text}</Annotations></ASAP_Annotations>"


def aperio(*layers: tuple[str, list[tuple[str, list]]]) -> str:
    """As ImageScope saves them; a layer is a name and regions, each its attributes and points."""
    text = ""
    for number, (name, regions) in enumerate(layers, 1):
        text += f'<Annotation Id="{number}" Name="{name}"><Attributes/><Regions>'
        for attributes, points in regions:
            vertices = "".join(f'<Vertex X="{x}" Y="{y}" Z="0"/>' for x, y in points)
            text += f"<Region {attributes}><Attributes/><Vertices>{vertices}</Vertices></Region>"
        text += "</Regions></Annotation>"
    return f'<Annotations MicronsPerPixel="0.5">{text}</Annotations>'


def write_annotations(path: Path, *regions: tuple[str, list]) -> None:
    """As QuPath exports them; a region is a class and its rings."""
    features = [
        {
            "type": "Feature",
            "geometry": {"type": "Polygon", "coordinates": rings},
            "properties": {"objectType": "annotation", "classification": {"name": name}},
        }
        for name, rings in regions
    ]
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
