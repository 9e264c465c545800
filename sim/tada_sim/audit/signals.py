"""What an attacker can compute about each candidate image.

The plain attacks need only the candidate and what was sent. The population attacker also holds
images that were not used. The informed attacker holds all the other candidates, half of them
members. Membership decides nothing here but which images the population attacker is given.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.linalg import orth
from scipy.special import expit

from tada.adaptation.exposure import Exposure
from tada.adaptation.network import Network
from tada.adaptation.state import CLASS_ROWS
from tada.adaptation.task import task_for
from tada.adaptation.weights import BACKBONE
from tada.package.file import Arrays
from tada.recipe import Recipe
from tada_sim.audit.arrays import as_vectors
from tada_sim.audit.observation import Step
from tada_sim.audit.population import Population
from tada_sim.audit.splits import Party

PLAIN = ("loss", "subspace", "similarity")
POPULATION = "population"
INFORMED = "informed"

SHRINKAGE = 0.1
"""Added to the covariance before whitening, as a share of the mean variance."""

Signals = dict[tuple[str, str], np.ndarray]
"""By attack and name, one number for each candidate."""


@dataclass(frozen=True)
class Trial:
    """The candidates of one party in one run.

    Attributes:
        unread: The arrays that no attack could compare with an image's features.
    """

    signals: Signals
    member: np.ndarray
    patients: list[str]
    unread: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Attacker:
    """Holds the package's network, and knows the federation's settings."""

    network: Network
    recipe: Recipe
    cache: Path

    def holding(self, party: Party, classes: Sequence[str]) -> tuple[Party, Exposure]:
        """The party with one sample for each candidate, and what can be computed of those."""
        kind = task_for(self.recipe.task).exposure()
        assert kind, "the audit has refused other tasks"
        held = kind(self.network, party.samples, self.recipe, tuple(classes), self.cache)
        return party.only(held.rows), held

    def logits(self, held: Exposure, arrays: Arrays) -> np.ndarray:
        """Under ``arrays``, and the source's model for what they lack, as noisy sums lack all."""
        task, plain = task_for(self.recipe.task), Recipe(task=self.recipe.task)
        return held.logits(task.source_weights(self.network.package, held.classes, plain) | arrays)


@dataclass(frozen=True)
class _Candidates:
    held: Exposure
    features: np.ndarray
    targets: np.ndarray
    classes: np.ndarray
    whitened: np.ndarray
    """The features less their class's mean, times the inverse of their covariance."""

    @classmethod
    def of(cls, held: Exposure, targets: np.ndarray, rows: np.ndarray) -> "_Candidates":
        features, classes = held.features[rows], _groups(targets)[rows]
        centred = _less_class_means(features, classes)
        covariance = centred.T @ centred / len(centred)
        covariance += (SHRINKAGE * covariance.diagonal().mean() + 1e-9) * np.eye(len(covariance))
        return cls(held, features, targets[rows], classes, np.linalg.solve(covariance, centred.T).T)

    def own(self, values: np.ndarray) -> np.ndarray:
        return np.where(self.targets > 0, values, 0).sum(axis=1)

    def residuals(self, logits: np.ndarray) -> np.ndarray:
        """``y - p``, scaled to length 1: the class side of the head's descent direction."""
        return _unit(np.nan_to_num(self.targets - expit(self.held.log_odds(logits))))

    def loss(self, name: str, logits: np.ndarray) -> Signals:
        """The margin, which orders candidates as the cross-entropy does and does not saturate."""
        margin = self.own(self.held.log_odds(logits))
        return {("loss", f"{name} margin"): margin, ("loss", f"{name} logit"): self.own(logits)}

    def similarity(self, name: str, update: np.ndarray, logits: np.ndarray) -> Signals:
        """The cosine of an update of the head with the candidate's feature, and its gradient."""
        signals = {}
        for attack, features in (("similarity", self.features), (INFORMED, self.whitened)):
            products = _unit(features) @ update.T
            signals[attack, f"{name} row"] = self.own(products)
            signals[attack, f"{name} gradient"] = (products * self.residuals(logits)).sum(axis=1)
        return signals

    def subspace(self, name: str, rows: np.ndarray) -> Signals:
        """The share of the candidate's feature that lies in the span of ``rows``."""
        basis = orth(rows.T)
        return {
            (attack, f"{name} span"): np.linalg.norm(_unit(features) @ basis, axis=1)
            for attack, features in (("subspace", self.features), (INFORMED, self.whitened))
        }

    def against(self, arrays: Arrays, logits: np.ndarray) -> Signals:
        """The plain and the informed attacks on the arrays of :func:`as_vectors`."""
        signals: Signals = {}
        for name, vectors in arrays.items():
            signals |= self.subspace(name, vectors.reshape(-1, vectors.shape[-1]))
            if vectors.shape[1] > 1 and len(vectors) == 1:
                signals |= self.similarity(name, vectors[0], logits)
            elif vectors.shape[1] > 1:
                products = vectors @ _unit(self.features).T
                inside = np.einsum("kcn,nc->nk", products, self.residuals(logits))
                signals["subspace", f"{name} gradient"] = np.linalg.norm(inside, axis=1)
        return signals

    def trial(self, signals: Signals, party: Party, rows: np.ndarray, unread: set[str]) -> Trial:
        """With each signal on one scale for all classes, sites and runs."""
        centred = {key: _less_class_means(values, self.classes) for key, values in signals.items()}
        scaled = {key: values / (values.std() + 1e-12) for key, values in centred.items()}
        patients = [party.samples[row].patient for row in rows]
        return Trial(scaled, rows < len(party.members), patients, frozenset(unread))


def package_trial(attacker: Attacker, source: Party) -> Trial:
    """Attack the standardisation, and every array of the package but the backbone's."""
    package = attacker.network.package
    source, held = attacker.holding(source, package.taxonomy.source)
    head = {CLASS_ROWS + name: array for name, array in package.part("head").items()}
    features, logits, rows = held.features, attacker.logits(held, head), source.candidates()
    targets = held.targets(logits)
    population = _population([source], [features], [targets])
    sent = _without_backbone(package.arrays)
    arrays = as_vectors(sent, width=features.shape[1], classes=len(held.classes))
    candidates = _Candidates.of(held, targets, rows)
    signals = candidates.loss("head", logits[rows]) | candidates.against(arrays, logits[rows])
    # The package's feature mean is 0 once standardised, so this is its offset from the candidates'.
    signals[INFORMED, "mean"] = candidates.whitened @ -features[rows].mean(axis=0)
    traces = population.traces(rows, arrays) | population.moments(rows)
    signals |= {(POPULATION, name): values for name, values in traces.items()}
    return candidates.trial(signals, source, rows, _unread(sent, arrays))


def round_trials(
    attacker: Attacker, steps: Mapping[str, Sequence[Step]], sites: Mapping[str, Party]
) -> Iterator[tuple[bool, Trial]]:
    """For each site, attack its labelled and its unlabelled images through every round's sums.

    The attacker knows a labelled candidate's label, and has reference images from every site.
    """
    sites = {name: party for name, party in sites.items() if steps[name]}
    if not sites:
        return
    first, package = steps[next(iter(sites))][0].before, attacker.network.package
    held: dict[str, Exposure] = {}
    for name in sites:
        sites[name], held[name] = attacker.holding(sites[name], first.classes)
    logits = {n: [attacker.logits(held[n], step.after.arrays) for step in steps[n]] for n in sites}
    targets = {name: held[name].targets(logits[name][-1]) for name in sites}
    features, count = [own.features for own in held.values()], len(first.classes)
    population = _population([*sites.values()], features, [*targets.values()])
    width, start = population.features.shape[1], 0
    bases = as_vectors(_without_backbone(package.arrays), width=width, classes=count)
    for name, party in sites.items():
        sent = _sent(steps[name])
        arrays = as_vectors(_without_backbone(sent), width=width, classes=count, bases=bases)
        for labelled in (False, True):
            rows = party.candidates(labelled)
            if len(set(rows < len(party.members))) < 2:
                continue
            candidates = _Candidates.of(held[name], targets[name], rows)
            signals = candidates.against(arrays, attacker.logits(held[name], first.arrays)[rows])
            for round, after in enumerate(logits[name], start=1):
                signals |= candidates.loss(f"round {round}", after[rows])
            if per_class := [v[0] for v in arrays.values() if v.shape[:2] == (1, count)]:
                signals |= candidates.subspace("updates", np.concatenate(per_class))
            traces = population.traces(start + rows, arrays)
            signals |= {(POPULATION, key): values for key, values in traces.items()}
            yield labelled, candidates.trial(signals, party, rows, _unread(sent, arrays))
        start += len(party.samples)


def _sent(steps: Sequence[Step]) -> Arrays:
    """Every round's sums, and what they changed in the model altogether."""
    first, last = steps[0].before.arrays, steps[-1].after.arrays
    return {f"{name} in all": last[name] - first[name] for name in first} | {
        f"{name} in round {round}": array
        for round, step in enumerate(steps, start=1)
        for name, array in step.sums.items()
    }


def _without_backbone(arrays: Arrays) -> Arrays:
    return {name: array for name, array in arrays.items() if not name.startswith(BACKBONE)}


def _unread(sent: Arrays, read: Arrays) -> set[str]:
    names = (name for name, array in sent.items() if array.any() and name not in read)
    return {name.partition(" in ")[0] for name in names}


def _population(
    parties: Sequence[Party], features: Sequence[np.ndarray], targets: Sequence[np.ndarray]
) -> Population:
    classes = list(map(_groups, targets))
    count = max(targets[0].shape[1], *(own.max() + 1 for own in classes))
    return Population(
        np.concatenate(features),
        np.concatenate(targets),
        groups=np.concatenate([own + index * count for index, own in enumerate(classes)]),
        patients=[(index, s.patient) for index, p in enumerate(parties) for s in p.samples],
        member=np.concatenate([np.arange(len(p.samples)) < len(p.members) for p in parties]),
    )


def _groups(targets: np.ndarray) -> np.ndarray:
    """Each candidate's class; its rarest if it has several, and a further number if it has none."""
    has = targets > 0
    rarest = np.where(has, has.sum(axis=0), np.inf).argmin(axis=1)
    return np.where(has.any(axis=1), rarest, targets.shape[1])


def _less_class_means(values: np.ndarray, classes: np.ndarray) -> np.ndarray:
    centred = values.copy()
    for index in np.unique(classes):
        centred[classes == index] -= values[classes == index].mean(axis=0)
    return centred


def _unit(rows: np.ndarray) -> np.ndarray:
    return rows / (np.linalg.norm(rows, axis=1, keepdims=True) + 1e-300)
