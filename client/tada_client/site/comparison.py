"""Whether a new model takes the place of the one in use.

This choice reads test labels, so nothing may be trained on its outcome.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np

from tada.data import Sample
from tada.data.taxonomy import class_key
from tada.report.results import Results
from tada.scores.predictions import Predictions
from tada.scores.scoring import Scoring

NOTICEABLE_DROP, LARGE_DROP = 1, 5
"""Points of the main score. A noticeable drop counts if its 95% interval lies below zero."""

DROP_ON_OLD_CLASSES = 10
"""A model with new classes is refused if the mean sensitivity on the others falls this much."""

FEWEST_IMAGES = 5
"""Fewer images of a class, or nuclei, cannot show that it is lost."""


@dataclass(frozen=True)
class Comparison:
    """The model in use and a new one, on the same rows.

    Attributes:
        old, new: Their predictions for ``samples``.
        scores: ``before``, ``after`` and ``change`` on the labelled test rows; None without any.
        excused: Classes that a model may lack: the absent ones, and those split into parts.
    """

    samples: Sequence[Sample]
    old: Any
    new: Any
    scores: Results | None
    scoring: Scoring
    excused: Collection[str] = ()

    def objections(self) -> list[str]:
        """Each way in which the new model is clearly worse, as a sentence."""
        found = [*self._drop(), *self._drop_on_old_classes()]
        if lost := self._lost_classes():
            found.append(f"It has lost {_quoted(lost)}.")
        return found + list(self._swaps())

    def _drop(self) -> Iterator[str]:
        main = self.scoring.main
        if self.scores is None or (change := self.scores["change"][main]) is None:
            return
        interval = self.scores["change"]["interval"]
        if change <= -(NOTICEABLE_DROP if interval and interval[1] < 0 else LARGE_DROP):
            old, new = (self.scores[stage][main] for stage in ("before", "after"))
            title = self.scoring.titles[main]
            yield f"{title} on the same test images falls from {old:.1f} to {new:.1f}."

    def _drop_on_old_classes(self) -> Iterator[str]:
        """The old model fails on every class that is new, which can hide harm to the others."""
        tested = self._sensitivities()
        known = [
            pair for name, pair in tested.items() if class_key(name) in _keys(self.old.classes)
        ]
        if 0 < len(known) < len(tested):
            old, new = np.mean(known, axis=0)
            if new <= old - DROP_ON_OLD_CLASSES:
                yield f"Sensitivity on the earlier classes falls from {old:.1f} to {new:.1f}."

    def _sensitivities(self, fewest: int = 1) -> dict[str, tuple[float, float]]:
        """The old and the new one, of each class with so many test cases."""
        if self.scores is None:
            return {}
        before, after = (self.scores[stage]["classes"] for stage in ("before", "after"))
        return {
            name: (old["sensitivity"], after[name]["sensitivity"])
            for name, old in before.items()
            if old[self.scoring.units[1]] >= fewest
        }

    def _lost_classes(self) -> list[str]:
        """Those that it does not know, now rarely gets right, or never gives despite labels."""
        lost = _keys(self.old.classes) - _keys(self.new.classes)
        found = self._sensitivities(FEWEST_IMAGES).items()
        lost |= _keys(name for name, (old, new) in found if old >= 50 and new <= old / 4)
        answers = self._answers()
        given, labelled = {new for _, new in answers}, _keys(s.label or "" for s in self.samples)
        counts = Counter(old for old, _ in answers)
        lost |= {key for key in labelled - given if key and counts[key] >= FEWEST_IMAGES}
        return [name for name in self.old.classes if class_key(name) in lost - _keys(self.excused)]

    def _swaps(self) -> Iterator[str]:
        """Two classes that trade most of their images, where no test labels say which is right."""
        tested = _keys(sample.label or "" for sample in self.samples if sample.is_scored)
        moves = Counter(self._answers())
        sizes = Counter(old for old, _ in moves.elements())
        for pair in combinations(self.old.classes, 2):
            a, b = map(class_key, pair)
            moved = (moves[x, y] >= max(FEWEST_IMAGES, sizes[x] / 2) for x, y in ((a, b), (b, a)))
            if all(moved) and not {a, b} & tested:
                yield f"It swaps most images of {_quoted(pair)}: check their labels."

    def _answers(self) -> list[tuple[str, str]]:
        """The old and the new class of each image, for a task that gives an image one class."""
        if not (isinstance(self.new, Predictions) and self.new.exclusive):
            return []
        keys = {name: class_key(name) for name in ("", *self.old.classes, *self.new.classes)}
        pairs = zip(self.old.labels, self.new.labels, strict=True)
        return [(keys[old], keys[new]) for old, new in pairs]


def _keys(names: Iterable[str]) -> set[str]:
    return set(map(class_key, set(names)))


def _quoted(names: Sequence[str]) -> str:
    quoted = ", ".join(f'"{name}"' for name in names)
    return f"the classes {quoted}" if len(names) > 1 else f"the class {quoted}"
