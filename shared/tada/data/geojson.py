"""Writing GeoJSON that QuPath imports: objects with a type, a class and an outline."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tada.runtime.files import Format, replacing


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
