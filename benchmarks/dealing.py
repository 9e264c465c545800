"""Dealing images out to simulated sites, holding some out, and giving some their labels.

Each function draws for one class after another, in the order of their names. Changing the order of
the draws changes every scenario, and with them every published figure.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
from data_sets import Record

CONCENTRATION = 0.7
"""Of the Dirichlet distribution that draws the sites' shares of a class."""


def by_class(records: Iterable[Record]) -> dict[str, list[Record]]:
    ordered = sorted(records, key=lambda record: record.truth)
    found: dict[str, list[Record]] = {record.truth: [] for record in ordered}
    for record in ordered:
        found[record.truth].append(record)
    return found


def units(records: Iterable[Record]) -> list[str]:
    """In order of appearance."""
    return list({record.unit: None for record in records})


def halved(records: Sequence[Record]) -> tuple[list[Record], list[Record]]:
    """Patients go to the two halves in turn."""
    side = {unit: place % 2 for place, unit in enumerate(units(records))}
    return [r for r in records if not side[r.unit]], [r for r in records if side[r.unit]]


def dealt(
    records: Sequence[Record], count: int, rng: np.random.Generator, *, least: float = 0.06
) -> list[list[Record]]:
    """``count`` sites. Each gets at least ``least`` of a class's patients, as one piece of it.

    Neighbours in a table often come from one slide, which a piece keeps at one site.
    """
    sites: list[list[Record]] = [[] for _ in range(count)]
    for members in by_class(records).values():
        places = {unit: place for place, unit in enumerate(units(members))}
        shares = least + rng.dirichlet(np.full(count, CONCENTRATION)) * (1 - least * count)
        cuts = np.floor(shares.cumsum()[:-1] * len(places))
        takers = rng.permutation(count)
        for record in members:
            sites[takers[cuts.searchsorted(places[record.unit], "right")]].append(record)
    return sites


def held_out(records: Sequence[Record], share: float, rng: np.random.Generator) -> list[Record]:
    """With ``share`` of each class's patients, and at least one, as test rows."""
    tested = set()
    for members in by_class(records).values():
        names = sorted(units(members))
        size = max(round(len(names) * share), 1)
        tested |= {names[place] for place in rng.permutation(len(names))[:size]}
    return [replace(r, split="test" if r.unit in tested else "train") for r in records]


def with_labels(
    records: Sequence[Record], classes: Iterable[str], shots: int, rng: np.random.Generator
) -> list[Record]:
    """With ``shots`` training images of each of ``classes`` labelled, drawn in the given order."""
    training, shown = by_class(r for r in records if r.split == "train"), set()
    for members in (training.get(name, []) for name in classes):
        shown |= {members[place].path for place in rng.permutation(len(members))[:shots]}
    return [replace(record, labelled=record.path in shown) for record in records]
