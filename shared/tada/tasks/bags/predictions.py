"""What a model says about bags, and how that is written and scored."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self, cast

import numpy as np

from tada.data.sample import Sample
from tada.scores.metrics import Answers
from tada.scores.predictions import Predictions
from tada.scores.scoring import ImageScoring
from tada.scores.tables import write_predictions, write_table
from tada.tasks.bags.maps import Judged
from tada.tasks.bags.reading import Member, bags_of


@dataclass(frozen=True)
class BagPredictions(Predictions):
    """A readable member has its bag's row.

    Attributes:
        deciding: How many of each member's tiles gave the class.
        decided: Those tiles by slide, if they were kept for maps.
    """

    deciding: np.ndarray
    decided: Sequence[Judged] = ()

    def rows(self, index: Sequence[int] | np.ndarray) -> Self:
        return replace(super().rows(index), deciding=self.deciding[np.asarray(index, int)])


def per_bag(samples: Sequence[Sample], found: Predictions) -> tuple[list[Member], Predictions]:
    """One member of each bag, a readable one if there is any, and its row."""
    members, unread = cast(Sequence[Member], samples), np.isnan(found.confidence)
    rows = [min(bag, key=lambda row: unread[row]) for bag in bags_of(members)]
    return [members[row] for row in rows], found.rows(rows)


def bag_table(path: Path) -> Path:
    return path.with_name(f"{path.stem}-bags.csv")


def write_bags(
    path: Path, members: Sequence[Member], found: BagPredictions, unreadable: Mapping[int, str]
) -> list[Path]:
    """Write a row for each member, and beside that table one with a row for each bag."""
    more: dict[str, Any] = {"bag": [m.bag for m in members], "deciding": found.deciding.tolist()}
    write_predictions(path, members, found, unreadable, more=more)
    firsts, rows = per_bag(members, found)
    more = {
        "patient": [member.patient for member in firsts],
        "split": [member.split for member in firsts],
        "tiles": [sum(members[row].size for row in bag) for bag in bags_of(members)],
    }
    write_table(bag_table(path), "bag", [member.bag for member in firsts], rows, more)
    return [path, bag_table(path)]


class BagScoring(ImageScoring):
    """As for images, with each bag counted once."""

    template = "bags/report"
    units = "bag", "bags"

    def answers(self, samples: Sequence[Sample], predictions: Predictions) -> Answers:
        return super().answers(*per_bag(samples, predictions))

    def counts(
        self, samples: Sequence[Sample], predictions: Predictions, classes: Sequence[str]
    ) -> np.ndarray:
        return super().counts(*per_bag(samples, predictions), classes)
