"""Dealing a labelled set out to simulated sites. A patient is never divided."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveFloat, model_validator

from tada.data import DataSettings, Sample, Scale, read_samples
from tada.data.copies import clashing_copies
from tada.data.tables.spreadsheet import write_csv
from tada.data.taxonomy import Taxonomy
from tada.runtime.errors import TadaError

Patient = list[Sample]

_SHOTS = 10
_EVEN_PART = 0.25
"""This much of each class is dealt evenly even under skew, so that no site is starved of it."""


class Deal(DataSettings):
    """A labelled set, and how to deal it."""

    sites: Annotated[int, Field(ge=1, le=1000)] = 3
    shots: NonNegativeInt | None = None
    """Labelled training images of each class at each site; 10 unless ``share`` is given."""
    share: Annotated[float, Field(ge=0, le=1)] | None = None
    """The labelled share of each class's training images, in place of ``shots``."""
    labelled: Literal["all", "new"] = "all"
    """Whether the source's classes get labels too."""
    test: Annotated[float, Field(ge=0, lt=1)] = 0.2
    """The share of patients held out, unless the set has test rows of its own."""
    concentration: PositiveFloat | None = None
    """Of the Dirichlet that draws each class's shares: 0.5 is very uneven. None deals evenly."""

    @model_validator(mode="after")
    def _check_labels(self) -> Self:
        if self.shots is not None and self.share is not None:
            raise ValueError("give shots or share, not both")
        return self


def site_entries(
    plan: Deal, out: Path, *, seed: int, taxonomy: Taxonomy, scale: Scale
) -> list[dict[str, Any]]:
    """Read the set, write a table for each site into ``out``, and return a scenario's ``sites``."""
    samples = read_samples(plan, known=taxonomy.known, scale=scale)
    return deal(samples, plan, out, np.random.default_rng(seed), anchors=taxonomy.source)


def deal(
    samples: Sequence[Sample],
    plan: Deal,
    out: Path,
    rng: np.random.Generator,
    *,
    anchors: Collection[str],
) -> list[dict[str, Any]]:
    """Write ``site-N.csv``, and ``truth.csv`` with the labels that those withhold."""
    if not any(sample.label for sample in samples):
        raise TadaError(f"{plan.data} has no labels. Only a labelled set can be dealt.")
    if all(sample.split == "train" for sample in samples):
        test, train = set_aside(samples, plan.test, rng)
        samples = train + [replace(sample, split="test") for sample in test]
    hands = {f"site-{n}": hand for n, hand in enumerate(_hands(samples, plan, rng), 1)}
    for name, hand in hands.items():
        if not any(sample.split == "train" for sample in hand):
            raise TadaError(
                f"{plan.data} has too few patients to give {name} one. Use fewer sites."
            )
    entries = []
    for name, hand in hands.items():
        shown = _withhold_labels(hand, plan, rng, anchors if plan.labelled == "new" else ())
        write_table(out / f"{name}.csv", shown)
        classes = sorted({s.label for s in shown if s.label and s.split == "train"} - {*anchors})
        entries.append({"name": name, "data": out.absolute() / f"{name}.csv", "classes": classes})
        if any(clashing_copies(shown)):  # public sets repeat images
            entries[-1]["copies"] = "unlabel"
    truth = ([name, _cell(s), s.label, s.split] for name, hand in hands.items() for s in hand)
    write_csv(out / "truth.csv", ("site", "path", "label", "split"), truth)
    return entries


def set_aside(
    samples: Iterable[Sample], share: float, rng: np.random.Generator
) -> tuple[list[Sample], list[Sample]]:
    """``share`` of each class's patients, and the rest. A class with two has one on each side."""
    aside: list[Sample] = []
    rest: list[Sample] = []
    for patients in _strata(samples, rng):
        count = min(max(round(share * len(patients)), share > 0), len(patients) - 1)
        for index, patient in enumerate(patients):
            (aside if index < count else rest).extend(patient)
    return aside, rest


def write_table(path: Path, samples: Iterable[Sample], more: Mapping[str, list[str]] = {}) -> None:
    rows = ([_cell(s), s.label, s.patient if s.patient_known else "", s.split] for s in samples)
    cells = ([*row, *rest] for row, *rest in zip(rows, *more.values(), strict=True))
    write_csv(path, ("path", "label", "patient", "split", *more), cells)


def _cell(sample: Sample) -> str:
    return str(sample.path) if sample.part is None else f"{sample.path}#{sample.part}"


def _strata(samples: Iterable[Sample], rng: np.random.Generator) -> list[list[Patient]]:
    """The patients by their commonest class, shuffled."""
    patients: dict[str, Patient] = defaultdict(list)
    for sample in samples:
        patients[sample.patient].append(sample)
    strata: dict[str, list[Patient]] = defaultdict(list)
    for patient in patients.values():
        strata[Counter(s.label or "" for s in patient).most_common(1)[0][0]].append(patient)
    return [[group[i] for i in rng.permutation(len(group))] for _, group in sorted(strata.items())]


def _hands(samples: Sequence[Sample], plan: Deal, rng: np.random.Generator) -> list[list[Sample]]:
    """Each site's images, shuffled. Its training and test images have the same class mix."""
    hands: list[list[Sample]] = [[] for _ in range(plan.sites)]
    for patients in _strata(samples, rng):
        shares = np.full(plan.sites, 1 / plan.sites)
        if plan.concentration:
            drawn = rng.dirichlet(np.full(plan.sites, plan.concentration))
            shares = _EVEN_PART * shares + (1 - _EVEN_PART) * drawn
        emptiest_first = np.argsort([len(hand) for hand in hands], kind="stable")
        for split in ("train", "test"):
            these = [patient for patient in patients if patient[0].split == split]
            ends = np.ceil(np.round(np.cumsum(shares) * len(these), 6))
            for index, patient in enumerate(these):
                hands[emptiest_first[np.searchsorted(ends, index, "right")]].extend(patient)
    return [[hand[index] for index in rng.permutation(len(hand))] for hand in hands]


def _withhold_labels(
    hand: Sequence[Sample], plan: Deal, rng: np.random.Generator, never: Collection[str]
) -> list[Sample]:
    pools: dict[str, list[int]] = defaultdict(list)
    for index, sample in enumerate(hand):
        if sample.split == "train" and sample.label and sample.label not in never:
            pools[sample.label].append(index)
    shown: set[int] = set()
    for pool in pools.values():
        count = _SHOTS if plan.shots is None else plan.shots
        if plan.share is not None:
            count = max(round(plan.share * len(pool)), plan.share > 0)
        shown.update(rng.permutation(pool)[:count].tolist())
    return [
        sample if index in shown or sample.split == "test" else replace(sample, label=None)
        for index, sample in enumerate(hand)
    ]
