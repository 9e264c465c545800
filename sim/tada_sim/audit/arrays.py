"""Reading any array that was sent as vectors in the features' space, by its shape alone."""

from collections.abc import Mapping

import numpy as np

from tada.package.file import Arrays

APPENDED = 2
"""So many values, such as a bias or a count, may follow the features in a row."""


def as_vectors(
    arrays: Mapping[str, np.ndarray], *, width: int, classes: int, bases: Arrays | None = None
) -> Arrays:
    """Each array as ``(vectors, classes, width)``, or ``(vectors, 1, width)`` if not per class.

    An array without a features' axis is read as coordinates in one of ``bases``, by default the
    other arrays, that has as many vectors. If there is none, or it is all zeros, it is left out.
    """
    direct = {name: _shaped(array, width, classes) for name, array in arrays.items()}
    found = {name: vectors for name, vectors in direct.items() if vectors is not None}
    by_rank = {
        len(vectors): vectors[:, 0]
        for vectors in (found if bases is None else bases).values()
        if vectors.shape[1] == 1 and len(vectors) not in (1, classes)
    }
    for name in sorted(arrays.keys() - found.keys()):
        array = np.atleast_1d(arrays[name])
        if (basis := by_rank.get(array.shape[-1])) is not None:
            found[name] = _by_class(array @ basis, classes)
    return {name: vectors for name, vectors in found.items() if vectors.any()}


def _shaped(array: np.ndarray, width: int, classes: int) -> np.ndarray | None:
    for axis in reversed(range(array.ndim)):
        rows, size = np.moveaxis(array, axis, -1), array.shape[axis]
        if width <= size <= width + APPENDED:
            return _by_class(rows[..., :width], classes)
        if size == classes * width:
            return _by_class(rows.reshape(-1, classes, width), classes)
    return None


def _by_class(rows: np.ndarray, classes: int) -> np.ndarray:
    axes = [axis for axis, size in enumerate(rows.shape[:-1]) if size == classes]
    rows = np.moveaxis(rows, axes[-1], -2) if axes else rows[..., None, :]
    return rows.reshape(-1, *rows.shape[-2:]).astype(float)
