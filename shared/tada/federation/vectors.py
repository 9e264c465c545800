"""Named arrays as one vector of 64-bit fixed-point numbers.

Integers add exactly, modulo 2^64, so masks cancel without error and a sum does not depend on the
order of the sites.
"""

import hashlib
import json
import math
from collections.abc import Mapping

import numpy as np

from tada.adaptation.state import CLASS_ROWS, State
from tada.adaptation.task import scoring_for
from tada.federation.updates import layout
from tada.package.file import Arrays

Layout = dict[str, tuple[int, ...]]

SCALE = 2.0**24
MAX_VALUE = 2**29
MAX_SITES = 1000
"""So many sites' largest values still add up to less than 2^63."""

SCORES = "scores/"
SHARED, BEFORE, AFTER, PREVIOUS = (SCORES + k for k in ("shared", "before", "after", "previous"))
"""Confusion counts of the shared model, the source's, a site's new one, and its last one."""


class OutOfRange(ValueError):
    """A value is not finite, or too large for the fixed-point format."""


def round_layout(state: State, *, final: bool, task: str = "classification") -> Layout:
    """What every site answers with: an update and scores, or only scores after the last round."""
    confusion = scoring_for(task).shape(len(state.classes))
    if final:
        return dict.fromkeys((SHARED, BEFORE, AFTER, PREVIOUS), confusion)
    return layout(state) | {SHARED: confusion}


def length(shapes: Layout) -> int:
    return sum(math.prod(shape) for shape in shapes.values())


def pack(arrays: Mapping[str, np.ndarray], shapes: Layout) -> np.ndarray:
    """The arrays in the order of ``shapes``, with zeros for one that is left out."""
    if any(shapes.get(name) != array.shape for name, array in arrays.items()):
        raise ValueError("An array is not in the round's layout.")
    parts = [arrays.get(name, np.zeros(shape)).ravel() for name, shape in shapes.items()]
    values = np.concatenate(parts, dtype=float)
    if not (abs(values) <= MAX_VALUE).all():
        raise OutOfRange
    return np.rint(values * SCALE).astype(np.int64).view(np.uint64)


def unpack(total: np.ndarray, shapes: Layout, sites: int) -> Arrays:
    """The arrays in the sum of the vectors of so many ``sites``."""
    values = total.view(np.int64) / SCALE
    if (abs(values) > sites * MAX_VALUE).any():
        raise OutOfRange
    parts = np.split(values, np.cumsum([math.prod(shape) for shape in shapes.values()])[:-1])
    return {name: part.reshape(shapes[name]) for name, part in zip(shapes, parts, strict=True)}


def row_norms(name: str, array: np.ndarray) -> np.ndarray:
    """The L2 norm of each row, shaped to broadcast. A vector not per class is a single row."""
    first = 1 if array.ndim > 1 or name.startswith(CLASS_ROWS) else 0
    axes = tuple(range(first, array.ndim))
    return np.sqrt(np.square(array, dtype=float).sum(axis=axes, keepdims=True))


def state_digest(state: State) -> str:
    """SHA-256 of a shared model, by which sites confirm that they hold the same one."""
    digest = hashlib.sha256(json.dumps([state.classes, layout(state)]).encode())
    for name in sorted(state.arrays):
        digest.update(state.arrays[name].tobytes())
    return digest.hexdigest()
