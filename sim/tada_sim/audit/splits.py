"""Dividing patients at random into two halves, of which a run uses one."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tada.data import Sample

Halves = tuple[list[Sample], list[Sample]]
Patient = list[Sample]


@dataclass(frozen=True)
class Party:
    """The source's or a site's images in one run.

    Attributes:
        members, others: The candidates. The run uses ``members`` only.
        spare: The images in neither half. They add to the population attacker's reference.
    """

    members: Sequence[Sample]
    others: Sequence[Sample]
    spare: Sequence[Sample]

    @classmethod
    def drawn(cls, samples: Sequence[Sample], rng: np.random.Generator) -> "Party":
        members, others = halve(samples, rng)
        patients = {sample.patient for sample in members + others}
        return cls(members, others, [s for s in samples if s.patient not in patients])

    def swapped(self) -> "Party":
        return Party(self.others, self.members, self.spare)

    def only(self, rows: Sequence[int]) -> "Party":
        """With just the samples at these places in :attr:`samples`, which must be rising."""
        groups = np.searchsorted(np.cumsum([len(self.members), len(self.others)]), rows, "right")
        places = list(zip(rows, groups, strict=True))
        return Party(*([self.samples[row] for row, g in places if g == own] for own in range(3)))

    @cached_property
    def samples(self) -> list[Sample]:
        return [*self.members, *self.others, *self.spare]

    def candidates(self, labelled: bool = True) -> np.ndarray:
        """The places in :attr:`samples` of the candidates with a label, or of those without."""
        return np.flatnonzero([bool(s.label) == labelled for s in (*self.members, *self.others)])


def halve(samples: Sequence[Sample], rng: np.random.Generator) -> Halves:
    """Two exchangeable sets of training rows, with equally many patients of each class.

    Labelled test patients join the draw as training patients. Each half can then have as many
    labelled patients as the real run, and not half as many.
    """
    patients: dict[str, Patient] = defaultdict(list)
    for sample in samples:
        if sample.split == "train" or sample.label:
            patients[sample.patient].append(sample)
    strata: dict[str, list[Patient]] = defaultdict(list)
    for patient in patients.values():
        labels = Counter(sample.label for sample in patient if sample.label)
        strata[labels.most_common(1)[0][0] if labels else ""].append(patient)
    halves: Halves = ([], [])
    for _, group in sorted(strata.items()):
        size = min(sum(patient[0].split == "train" for patient in group), len(group) // 2)
        order = rng.permutation(len(group))
        for half, drawn in zip(halves, (order[:size], order[size : 2 * size]), strict=True):
            half.extend(_as_training(group[index] for index in drawn))
    return halves


def _as_training(patients: Iterable[Patient]) -> list[Sample]:
    return [replace(sample, split="train") for patient in patients for sample in patient]
