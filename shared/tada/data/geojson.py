"""GeoJSON as QuPath writes it: objects with a type, a class and an outline."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from tada.data.tables.spreadsheet import check_size
from tada.runtime.errors import TadaError
from tada.runtime.files import Format, replacing

_FAULTS = (ValueError, KeyError, TypeError, AttributeError, IndexError, RecursionError)


@contextmanager
def features(path: Path) -> Iterator[list[Any]]:
    """Yield the file's objects. What goes wrong in taking them apart is blamed on the file."""
    check_size(path, path.stat().st_size)
    try:
        document = json.loads(path.read_bytes())
        yield document if isinstance(document, list) else document.get("features", [document])
    except _FAULTS as error:
        raise TadaError(
            f"{path} is not GeoJSON as QuPath writes it ({type(error).__name__}: {error}). "
            'Export it again with "File > Export objects as GeoJSON".'
        ) from error


@contextmanager
def writing(path: Path, format: Format) -> Iterator[Callable[[list[Any], dict[str, Any]], None]]:
    """Yield the function that adds an object, given its polygons and properties."""
    opening, separator = json.dumps(format.stamp({"type": "FeatureCollection"}))[:-1], ""
    with replacing(path) as draft, draft.open("w", encoding="utf-8") as file:

        def add(polygons: list[Any], properties: dict[str, Any]) -> None:
            nonlocal separator
            geometry = {"type": "MultiPolygon", "coordinates": polygons}
            if len(polygons) == 1:
                geometry = {"type": "Polygon", "coordinates": polygons[0]}
            feature = {"type": "Feature", "geometry": geometry, "properties": properties}
            text = json.dumps(feature, allow_nan=False, separators=(",", ":"))
            file.write(f"{separator}\n{text}")
            separator = ","

        file.write(f'{opening}, "features": [')
        yield add
        file.write("\n]}\n")


def object_type(feature: Any) -> str:
    properties = feature["properties"] or {}
    return properties.get("objectType", properties.get("object_type", "annotation"))


def classification(feature: Any) -> str:
    """The object's class, or nothing."""
    naming = (feature["properties"] or {}).get("classification") or {}
    if isinstance(naming, str):
        return naming.strip()
    return (": ".join(naming.get("names", [])) or naming.get("name") or "").strip()


def polygons(geometry: Any, label: str) -> list[list[np.ndarray]]:
    """Each polygon as its outline and then its holes, all ``(points, 2)``. A line has none."""
    match geometry and geometry["type"]:
        case "Polygon":
            return [_rings(geometry["coordinates"], label)]
        case "MultiPolygon":
            return [_rings(polygon, label) for polygon in geometry["coordinates"]]
        case "GeometryCollection":
            return [polygon for part in geometry["geometries"] for polygon in polygons(part, label)]
    return []


def _rings(polygon: Any, label: str) -> list[np.ndarray]:
    rings = [np.array(ring, float)[:, [0, 1]] for ring in polygon]
    if not rings or not all(len(ring) > 2 and (abs(ring) < 1e8).all() for ring in rings):
        raise ValueError(f'"{label}" has an impossible outline')
    return rings
