"""Between pixels and polygons. Pixel (0, 0) is the square from (0, 0) to (1, 1), as in QuPath."""

from collections.abc import Sequence

import numpy as np

Polygon = list[list[list[float]]]
"""As in GeoJSON: a closed outline, and then its holes."""

_STEPS = ((1, 0), (0, 1), (-1, 0), (0, -1))
"""East, south, west and north: clockwise, since y points down."""


def fill(rings: Sequence[np.ndarray], left: int, top: int, width: int, height: int) -> np.ndarray:
    """``(height, width)``: the pixels whose centre lies within an odd number of the rings."""
    starts = np.concatenate(rings) - (left + 0.5, top + 0.5)
    ends = np.concatenate([np.roll(ring, -1, 0) for ring in rings]) - (left + 0.5, top + 0.5)
    first, last = np.sort(np.ceil([starts[:, 1], ends[:, 1]]).clip(0, height).astype(int), 0)
    crossed = last - first
    edges = np.repeat(np.arange(len(starts)), crossed)
    rows = np.arange(len(edges)) - (np.cumsum(crossed) - crossed - first)[edges]
    (x, y), (dx, dy) = starts[edges].T, (ends - starts)[edges].T
    columns = np.ceil(x + (rows - y) * dx / dy).clip(0, width).astype(int)
    flips = np.zeros((height, width + 1), bool)
    np.logical_xor.at(flips, (rows, columns), True)
    return np.logical_xor.accumulate(flips, axis=1)[:, :-1]


def trace(mask: np.ndarray, left: int = 0, top: int = 0, step: float = 1) -> list[Polygon]:
    """The polygons that :func:`fill` turns into exactly ``mask``. None touches itself.

    Args:
        left, top: Where the mask lies, in its own pixels.
        step: The side of one of its pixels in the polygons.
    """
    rings = _rings(mask)
    areas = [_area(ring) for ring in rings]
    polygons = [[ring] for ring, area in zip(rings, areas, strict=True) if area > 0]
    polygons.sort(key=lambda polygon: _area(polygon[0]))
    for hole in (ring for ring, area in zip(rings, areas, strict=True) if area < 0):
        x, y = min(hole.tolist())
        next(p for p in polygons if fill(p[:1], x, y, 1, 1).all()).append(hole)
    return [
        [
            ((np.vstack([ring, ring[0]]) + np.array([left, top])) * step).round(2).tolist()
            for ring in p
        ]
        for p in polygons
    ]


def _rings(mask: np.ndarray) -> list[np.ndarray]:
    """The corners of each ring of pixel edges: clockwise around pixels, the other way in holes."""
    padded = np.pad(mask, 1)
    outside = ~padded[:-2, 1:-1], ~padded[1:-1, 2:], ~padded[2:, 1:-1], ~padded[1:-1, :-2]
    edges = {
        (x + dx, y + dy, heading)
        for heading, (dx, dy) in enumerate(((0, 0), (1, 0), (1, 1), (0, 1)))
        for y, x in np.argwhere(mask & outside[heading]).tolist()
    }
    loops = []
    for edge in sorted(edges):
        path: dict[tuple[int, int], None] = {}
        while edge in edges:
            edges.remove(edge)
            x, y, heading = edge
            if (x, y) in path:  # Two pixels that meet in a corner pinch a loop off.
                loops.append([path.popitem()[0]])
                while loops[-1][-1] != (x, y):
                    loops[-1].append(path.popitem()[0])
                loops[-1].reverse()
            path[x, y] = None
            x, y = x + _STEPS[heading][0], y + _STEPS[heading][1]
            if (x, y) == next(iter(path)):
                break
            edge = next(e for turn in (1, 0, 3) if (e := (x, y, (heading + turn) % 4)) in edges)
        if path:
            loops.append(list(path))
    points = map(np.array, loops)
    return [p[(np.roll(p, 1, 0) + np.roll(p, -1, 0) != 2 * p).any(axis=1)] for p in points]


def _area(ring: np.ndarray) -> float:
    x, y = ring.T
    return (x @ np.roll(y, -1) - y @ np.roll(x, -1)) / 2
