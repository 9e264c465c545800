"""One drawn object, whatever program it comes from."""

from typing import Any, NamedTuple

import numpy as np


class Shape(NamedTuple):
    """A line or a point has no polygons.

    Attributes:
        polygons: Each is its outline and then its holes, all ``(points, 2)``.
        label: The class, or nothing.
        kind: In QuPath's words: annotation, detection, cell, tile, tmacore or root.
        name: What the object is called, which some people use in place of a class.
    """

    polygons: list[list[np.ndarray]]
    label: str
    kind: str = "annotation"
    name: str = ""


def ring(points: Any) -> np.ndarray:
    corners = np.array(points, float)[:, [0, 1]]
    if len(corners) < 3 or not (abs(corners) < 1e8).all():
        raise ValueError(f"the outline at {corners[0, 0]:g}, {corners[0, 1]:g} is impossible")
    return corners
