"""Which of a site's names, updates and scores its privacy settings let into a sum."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tada.adaptation.state import NOISY_SUMS, State, Update
from tada.data import Sample
from tada.data.taxonomy import class_key
from tada.equations.noise import gaussian_noise
from tada.federation import messages as m
from tada.federation.privacy.settings import Privacy
from tada.federation.vectors import row_norms
from tada.package.file import Arrays
from tada.runtime.errors import TadaError, did_you_mean
from tada.scores.scoring import IMAGES, Scoring
from tada_client.outgoing.contribution import Screened

UNLISTED = "not listed under `classes`"


class Declining(Exception):
    """The site takes no part in this step."""

    def __init__(self, reason: m.Reason) -> None:
        self.reason = reason


def check_private_classes(private: Iterable[str], names: Collection[str]) -> None:
    """Refuse a private class that is none of ``names``: mistyped, it would protect nothing."""
    for name in private:
        if class_key(name) not in {class_key(known) for known in names}:
            raise TadaError(
                f'privacy.private_classes: "{name}" is no class here.'
                f"{did_you_mean(name, names)} If it has no labels, declare it under `classes`."
            )


def missing_images(samples: Sequence[Sample]) -> set[int]:
    """The places of the images that are known to be unreadable without opening any."""
    return {row for row, s in enumerate(samples) if s.problem or not os.path.isfile(s.path)}  # noqa: PTH113


class Policy:
    """A site's privacy settings, applied to its own data.

    Under differential privacy nothing is decided from the data, since such a decision would be
    a release that the budget does not count. The noise protects small groups instead.

    Args:
        known: The package's classes.
        listed: The further classes that may leave, by ``class_names.listed_classes``.
        unreadable: The places among ``samples`` of the images that count for nothing.
    """

    def __init__(
        self,
        privacy: Privacy,
        samples: Sequence[Sample],
        known: Iterable[str] = (),
        listed: Iterable[str] = (),
        unreadable: Collection[int] = (),
    ) -> None:
        self._privacy, self._samples = privacy, samples
        self._known = {class_key(name) for name in known}
        self._listed = {class_key(name): name for name in listed}
        self._readable = [sample for row, sample in enumerate(samples) if row not in unreadable]
        self._private = {class_key(name) for name in privacy.private_classes}
        self._train = _patients_by_label(self._readable, "train")
        self._too_few = f"fewer than {privacy.min_patients} patients"
        unknown = [s for s in samples if s.split == "train" and not s.patient_known]
        if privacy.epsilon and unknown and not privacy.one_image_per_patient:
            raise TadaError(
                f"{unknown[0].place or unknown[0].name} has no patient id, and differential "
                "privacy protects patients. Add the ids or, if every such image is from another "
                "patient, set privacy.one_image_per_patient: true."
            )

    def withheld_classes(self) -> dict[str, str]:
        """The classes whose labelled images train only the site's own model, and why."""
        reasons = {}
        for name, patients in self._train.items():
            if (key := class_key(name)) in self._private:
                reasons[name] = "private"
            elif key not in self._known and key not in self._listed:
                reasons[name] = UNLISTED
            elif patients < self._privacy.min_patients and not self._privacy.epsilon:
                reasons[name] = self._too_few
        return reasons

    def has_enough_patients(self) -> bool:
        """Whether the readable training images that may take part are of enough patients."""
        withheld = self.withheld_classes().keys()
        shared = (s for s in self._readable if s.split == "train" and withheld.isdisjoint(s.labels))
        return len({sample.patient for sample in shared}) >= self._privacy.min_patients

    def names(self) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """The new classes to name to the coordinator, spelled as listed, and what is held back."""
        withheld = self.withheld_classes()
        keys = self._listed.keys() - self._known - self._private
        if not self._privacy.epsilon:
            keys &= {class_key(name) for name in self._train if name not in withheld}
        names = sorted(self._listed[key] for key in keys)
        if len(names) > m.MAX_CLASSES or any(len(name) > m.MAX_CLASS_NAME for name in names):
            raise TadaError(
                f"A federation can have {m.MAX_CLASSES} classes, with names of up to "
                f"{m.MAX_CLASS_NAME} characters. Shorten the list under `classes`."
            )
        return tuple(names), _notes("labels of", withheld)

    def update(self, update: Update, classes: Sequence[str]) -> Screened:
        """The summands of ``update``, bounded, without the rows of small and private classes."""
        self._require_patients()
        if not all(np.isfinite(delta).all() for delta in update.deltas.values()):
            raise Declining("values")
        notes = _notes("labels of", self.withheld_classes())
        if not update.patients:  # The method asks nothing of this site in this round.
            return Screened(withheld=notes)
        if update.patients < self._privacy.min_patients:
            raise Declining("patients")
        held = self._held_rows(classes, update.class_patients, update.evidence > 0)
        evidence = np.where([name in held for name in classes], 0, update.evidence)
        deltas, notes = dict(update.deltas), notes + _notes("update of", held)
        for name, delta in update.deltas.items():
            excess = row_norms(name, delta) / self._privacy.max_norm
            if (excess > 1).any():
                deltas[name] = delta / np.maximum(excess, 1)
                notes += (f"the part of {name} beyond a norm of {self._privacy.max_norm:g}",)
        summands = replace(update, deltas=deltas, evidence=evidence).summands()
        return Screened(summands, notes)

    def patient_sum(
        self, patients: Iterable[Arrays], state: State, multiplier: float | None
    ) -> Screened:
        """The sum of the patients' terms, each of norm at most 1, with Gaussian noise.

        A site without a ``multiplier`` adds no noise, and withholds small classes as usual.
        """
        total = np.zeros(state.arrays[NOISY_SUMS].shape)
        class_patients = np.zeros(len(state.classes), int)
        for term in (summands[NOISY_SUMS] for summands in patients):
            if np.isfinite(norm := np.linalg.norm(term)):
                total += term / max(norm, 1)
                class_patients += term.any(axis=1)
        notes = _notes("labels of", self.withheld_classes())
        if multiplier is not None:
            return Screened({NOISY_SUMS: total + gaussian_noise(total.shape, multiplier)}, notes)
        self._require_patients()
        held = self._held_rows(state.classes, class_patients, class_patients > 0)
        total[[name in held for name in state.classes]] = 0
        return Screened({NOISY_SUMS: total}, notes + _notes("update of", held))

    def scores(
        self, models: Mapping[str, Any], classes: Sequence[str], scoring: Scoring = IMAGES
    ) -> Screened:
        """Confusion counts on the test images, without the rows of small and private classes."""
        tested = {class_key(k): n for k, n in _patients_by_label(self._readable, "test").items()}
        if not tested:
            return Screened()
        if self._privacy.scores == "none" or self._privacy.epsilon:
            return Screened(withheld=("all test scores",))
        found = {key: scoring.counts(self._samples, own, classes) for key, own in models.items()}
        # The row of a class that nobody has can still count what was wrongly found in anybody.
        everybody = len({sample.patient for sample in self._readable if sample.is_scored})
        patients = np.array([tested.get(class_key(name), everybody) for name in classes])
        held = self._held_rows(classes, patients, np.any(list(found.values()), axis=(0, 2)))
        private = [i for i, name in enumerate(classes) if class_key(name) in self._private]
        arrays = {}
        for key, counts in found.items():
            counts[[name in held for name in classes]] = 0
            counts[:, len(classes)] += counts[:, private].sum(axis=1)
            counts[:, private] = 0
            if counts.any():
                arrays[key] = counts
        return Screened(arrays, _notes("test scores of", held))

    def _require_patients(self) -> None:
        """A site that can never add anything must not count towards the sites in a sum."""
        if not self.has_enough_patients():
            raise Declining("patients")

    def _held_rows(
        self, classes: Sequence[str], patients: np.ndarray, present: np.ndarray
    ) -> dict[str, str]:
        return {
            name: "private" if class_key(name) in self._private else self._too_few
            for name, count, used in zip(classes, patients, present, strict=True)
            if used and (count < self._privacy.min_patients or class_key(name) in self._private)
        }


def _patients_by_label(samples: Sequence[Sample], split: str) -> dict[str, int]:
    patients = defaultdict(set)
    for sample in samples:
        for label in sample.labels if sample.split == split else ():
            patients[label].add(sample.patient)
    return {label: len(ids) for label, ids in patients.items()}


def _notes(what: str, reasons: Mapping[str, str]) -> tuple[str, ...]:
    return tuple(f'{what} "{name}": {reason}' for name, reason in sorted(reasons.items()))
