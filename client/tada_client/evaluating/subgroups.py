"""Dividing a table's images by one of its columns."""

import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from matplotlib.ticker import MaxNLocator

from tada.data.labels import NOT_GIVEN
from tada.data.taxonomy import class_key
from tada.runtime.errors import TadaError

MOST_GROUPS = 100
MOST_NUMBERS, MOST_BANDS = 10, 6
"""A column with more different numbers than this, such as age, is cut into round bands."""

EMPTY = "(empty)"
_NUMBER = re.compile(r"-?\d{1,15}([.,]\d+)?")


def subgroups(column: str, cells: Sequence[str]) -> dict[str, list[int]]:
    """The rows of each value or band, in order. Values match as labels do.

    >>> subgroups("sex", ["F", "m", "f", ""])
    {'F': [0, 2], 'm': [1], '(empty)': [3]}
    """
    rows: dict[str, list[int]] = defaultdict(list)
    empty: list[int] = []
    for row, key in enumerate(map(class_key, cells)):
        (empty if key in NOT_GIVEN else rows[key]).append(row)
    if len(rows) > MOST_NUMBERS and all(map(_NUMBER.fullmatch, rows)):
        groups = _bands({key: float(key.replace(",", ".")) for key in rows}, rows)
    elif len(rows) > MOST_GROUPS:
        raise TadaError(
            f"--by {column}: the column has {len(rows):,} different values, and the limit is "
            f"{MOST_GROUPS}. Add a column that groups them."
        )
    else:
        groups = {min(cells[row] for row in rows[key]): rows[key] for key in sorted(rows)}
    return groups | ({EMPTY: empty} if empty else {})


def _bands(numbers: dict[str, float], rows: dict[str, list[int]]) -> dict[str, list[int]]:
    low, high = min(numbers.values()), max(numbers.values())
    edges = np.round(MaxNLocator(MOST_BANDS, steps=[1, 2, 5, 10]).tick_values(low, high), 12)
    edges = np.append(edges, 2 * edges[-1] - edges[-2])  # for a number on the last edge
    bands: dict[str, list[int]] = defaultdict(list)
    for key in sorted(numbers, key=numbers.__getitem__):
        upper = np.searchsorted(edges, numbers[key], "right")
        bands[f"{edges[upper - 1]:.12g} to under {edges[upper]:.12g}"] += rows[key]
    return dict(bands)
