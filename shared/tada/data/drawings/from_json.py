"""GeoJSON as QuPath has written it since 0.2, and HoVer-Net's JSON."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from tada.data.drawings.shape import Shape, ring


def shapes(document: Any) -> Iterator[Shape]:
    if isinstance(document, dict) and "nuc" in document:
        yield from _hovernet(document)
        return
    for feature in document if isinstance(document, list) else document.get("features", [document]):
        properties = feature.get("properties") or {}
        geometry = feature if "coordinates" in feature else feature["geometry"]
        name = next(filter(None, map(properties.get, ("name", "label", "class"))), "")
        yield Shape(
            _polygons(feature.get("nucleusGeometry") or geometry),
            _class(properties.get("classification")),
            _kind(feature, properties),
            str(name).strip(),
        )
        yield from shapes(properties.get("childObjects", []))


def _kind(feature: Any, properties: Any) -> str:
    """0.2 has the name of a Java class as the id, 0.3 ``object_type``, and later ``objectType``."""
    java = re.fullmatch(r"(?:Path)?(\w+)Object", str(feature.get("id")))
    stated = properties.get("objectType") or properties.get("object_type") or (java and java[1])
    return (stated or "annotation").lower().replace("_", "")


def _class(naming: Any) -> str:
    """A derived class is a list of ``names``, or a ``name`` with a ``parentClass``."""
    if not naming or isinstance(naming, str):
        return (naming or "").strip()
    parts = naming.get("names") or [_class(naming.get("parentClass")), naming.get("name")]
    return ": ".join(part.strip() for part in parts if part)


def _polygons(geometry: Any) -> list[list[np.ndarray]]:
    match geometry and geometry["type"]:
        case "Polygon" | "MultiPolygon" as kind:
            listed = [geometry["coordinates"]] if kind == "Polygon" else geometry["coordinates"]
            return [list(map(ring, polygon)) for polygon in listed if polygon and polygon[0]]
        case "GeometryCollection":
            return [polygon for part in geometry["geometries"] for polygon in _polygons(part)]
    return []


def _hovernet(document: Any) -> Iterator[Shape]:
    if document.get("mag"):
        raise ValueError(f"HoVer-Net gave these outlines at {document['mag']}x, and not in pixels")
    for nucleus in document["nuc"].values():
        centres = ring(nucleus["contour"]) + 0.5  # of the nucleus's outermost pixels
        edges = centres + 0.5 * np.sign(centres - centres.mean(axis=0))
        yield Shape([[edges]], str(nucleus.get("type") or ""), "detection")
