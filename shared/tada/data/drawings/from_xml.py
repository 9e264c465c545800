"""ASAP's XML, and that of Aperio's ImageScope, which HALO writes too."""

import re
from collections.abc import Iterable, Iterator
from xml.etree.ElementTree import Element

import numpy as np

from tada.data.drawings.shape import Shape, ring

_ASAP_MARKS = ("dot", "pointset", "measurement")
_APERIO_MARKS = ("3", "4", "5", "ruler", "pin")
_UNNAMED_LAYER = re.compile(r"(Layer \d+)?")


def shapes(root: Element, corner: tuple[int, int]) -> Iterator[Shape]:
    if root.tag == "ASAP_Annotations":
        return _asap(root, corner)
    if root.tag == "Annotations":
        return _aperio(root)
    raise ValueError(f"it starts with <{root.tag}>")


def _asap(root: Element, corner: tuple[int, int]) -> Iterator[Shape]:
    """The class is the group. ASAP counts from the corner of the glass, as OpenSlide does."""
    for drawn in root.iter("Annotation"):
        points = _points(sorted(drawn.iter("Coordinate"), key=lambda c: int(c.get("Order", 0))))
        if drawn.get("Type", "").lower() not in _ASAP_MARKS and len(points) > 2:
            group = drawn.get("PartOfGroup", "").strip()
            name = re.sub(r"^(Annotation |_)\d+$", "", drawn.get("Name", "").strip())
            yield Shape([[ring(points) - corner]], "" if group == "None" else group, name=name)


def _aperio(root: Element) -> Iterator[Shape]:
    """The class is the layer's name, else the region's text or attribute, else the layer's.

    Where several layers have none of these, their numbers tell them apart.
    """
    layers = [layer for layer in root.iter("Annotation") if layer.find(".//Region") is not None]
    for number, layer in enumerate(layers, 1):
        name = layer.get("Name", "").strip()
        name = "" if _UNNAMED_LAYER.fullmatch(name) else name
        otherwise = _attribute(layer) or layer.get("Id", str(number)) * (len(layers) > 1)
        outlines = [(region, _outline(region)) for region in layer.iter("Region")]
        areas = [(region, outline) for region, outline in outlines if outline is not None]
        holes = [outline for region, outline in areas if region.get("NegativeROA") == "1"]
        boxes = np.array([_box(hole) for hole in holes]).reshape(-1, 2, 2)
        for region, outline in areas:
            if region.get("NegativeROA") != "1":
                low, high = _box(outline)
                meeting = ((boxes[:, 0] < high) & (boxes[:, 1] > low)).all(axis=1)
                around = ((boxes[:, 0] <= low) & (boxes[:, 1] >= high)).all(axis=1)  # an island
                own = [holes[index] for index in np.flatnonzero(meeting & ~around)]
                label = name or region.get("Text", "").strip() or _attribute(region) or otherwise
                yield Shape([[outline, *own]], label)


def _outline(region: Element) -> np.ndarray | None:
    """An ellipse, and in HALO a rectangle, is given by the corners of its box."""
    kind, points = region.get("Type", "").lower(), _points(region.iterfind("Vertices/*"))
    if kind in ("2", "ellipse") and len(points) > 1:
        (low, high), angles = _box(points), np.linspace(0, 2 * np.pi, 64, endpoint=False)
        points = (low + high + (high - low) * np.column_stack([np.cos(angles), np.sin(angles)])) / 2
    elif kind in ("1", "rectangle") and len(points) == 2:
        points = np.column_stack([points[[0, 1, 1, 0], 0], points[[0, 0, 1, 1], 1]])
    return ring(points) if len(points) > 2 and kind not in _APERIO_MARKS else None


def _attribute(owner: Element) -> str:
    """The first one's value; or its name, if that is not ImageScope's own."""
    if (first := owner.find("Attributes/Attribute")) is None:
        return ""
    name = re.sub(r"^(Description|\d+)$", "", first.get("Name", "").strip())
    return first.get("Value", "").strip() or name


def _points(elements: Iterable[Element]) -> np.ndarray:
    """Both programs write a decimal comma where the computer's language has one."""
    return np.array([[float(e.attrib[axis].replace(",", ".")) for axis in "XY"] for e in elements])


def _box(points: np.ndarray) -> np.ndarray:
    return np.array([points.min(axis=0), points.max(axis=0)])
