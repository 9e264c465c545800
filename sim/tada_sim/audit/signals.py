"""What an attacker can compute about each candidate image. No function here knows who is a member.

The three plain attacks need only the candidate and what was sent. The informed attacker also holds
all the other candidates, and uses them to remove what is typical from a feature and to whiten it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from scipy.linalg import orth
from scipy.special import logsumexp, softmax

from tada.adaptation.network import Network, Weights, adapt, backbone_part, classify
from tada.data import Sample
from tada.data.taxonomy import class_key
from tada.federation.updates import NOISY_SUMS, State
from tada_sim.audit.observation import Step

PLAIN = ("loss", "subspace", "similarity")
INFORMED = "informed"

HEAD = "class/weight"
SHRINKAGE = 0.1
"""Added to the covariance before whitening, as a share of the mean variance."""

Signals = dict[tuple[str, str], np.ndarray]
"""By attack and name, one number for each candidate."""


@dataclass(frozen=True)
class _Candidates:
    features: np.ndarray
    classes: np.ndarray
    whitened: np.ndarray
    """The features less their class's mean, times the inverse of their covariance."""

    @classmethod
    def of(cls, features: np.ndarray, classes: np.ndarray) -> "_Candidates":
        centred = _less_class_means(features, classes)
        covariance = centred.T @ centred / len(centred)
        covariance += (SHRINKAGE * covariance.diagonal().mean() + 1e-9) * np.eye(len(covariance))
        return cls(features, classes, np.linalg.solve(covariance, centred.T).T)

    def own(self, values: np.ndarray) -> np.ndarray:
        return values[np.arange(len(values)), self.classes]

    def residuals(self, logits: np.ndarray) -> np.ndarray:
        """``y - p``, scaled to length 1: the class side of the head's descent direction."""
        return _unit(np.eye(logits.shape[1])[self.classes] - softmax(logits, axis=1))

    def loss(self, name: str, logits: np.ndarray) -> Signals:
        """The margin, which orders candidates as the cross-entropy does and does not saturate."""
        others = np.where(np.eye(logits.shape[1], dtype=bool)[self.classes], -np.inf, logits)
        margin = self.own(logits) - logsumexp(others, axis=1)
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

    def standardised(self, signals: Signals) -> Signals:
        """Each signal on one scale for all classes, sites and runs."""
        centred = {key: _less_class_means(values, self.classes) for key, values in signals.items()}
        return {key: values / (values.std() + 1e-12) for key, values in centred.items()}


def package_signals(network: Network, samples: Sequence[Sample], cache: Path) -> Signals:
    """From every array of the package that has a value for each feature."""
    package, features = network.package, _features(network, {}, samples, cache)
    head, width = package.part("head"), features.shape[1]
    logits = features @ head["weight"].T + head["bias"]
    keys = [class_key(name) for name in package.taxonomy.source]
    allowed = np.array([[key == class_key(s.label or "") for key in keys] for s in samples])
    candidates = _Candidates.of(features, _likeliest(logits, allowed))
    signals = candidates.loss("head", logits) | candidates.similarity(
        "head", head["weight"], logits
    )
    # The package's feature mean is 0 once standardised, so this is its offset from the candidates'.
    signals[INFORMED, "mean"] = candidates.whitened @ -features.mean(axis=0)
    for name, array in package.arrays.items():
        if array.ndim < 2 or width not in array.shape or name.startswith("backbone/"):
            continue
        signals |= candidates.subspace(name, _rows(array, width))
        if array.shape[1:] == head["weight"].shape:
            residuals = candidates.residuals(logits)
            inside = np.einsum("kcn,nc->nk", array @ _unit(features).T, residuals)
            signals["subspace", f"{name} gradient"] = np.linalg.norm(inside, axis=1)
    return candidates.standardised(signals)


def round_signals(
    network: Network, steps: Sequence[Step], samples: Sequence[Sample], cache: Path
) -> Signals:
    """From the head's update in every round. The attacker knows a labelled candidate's label."""
    if not steps:
        return {}
    frozen = _features(network, {}, samples, cache)

    def logits_of(state: State) -> np.ndarray:
        weights = network.tensors(state.arrays)
        features = _features(network, weights, samples, cache) if backbone_part(weights) else frozen
        adapted = adapt(weights, torch.tensor(features, dtype=torch.float32, device=network.device))
        return classify(weights, adapted).double().cpu().numpy()

    last, taxonomy = steps[-1][1], network.package.taxonomy
    allowed = np.array([taxonomy.meanings(s.label or "", last.classes) for s in samples])
    candidates = _Candidates.of(frozen, _likeliest(logits_of(last), allowed))
    updates = [_head_update(before, after) for before, after in steps]
    signals = candidates.subspace("updates", np.concatenate(updates))
    for round, ((before, after), update) in enumerate(zip(steps, updates, strict=True), start=1):
        signals |= candidates.loss(f"round {round}", logits_of(after))
        signals |= candidates.similarity(f"round {round}", update, logits_of(before))
    return candidates.standardised(signals)


def _head_update(before: State, after: State) -> np.ndarray:
    """Under differential privacy the head stays, and each class's noisy sum of features grows."""
    if after.arrays[NOISY_SUMS].any():
        return (after.arrays[NOISY_SUMS] - before.arrays[NOISY_SUMS])[:, :-1]
    return after.arrays[HEAD] - before.arrays[HEAD]


@torch.no_grad()
def _features(
    network: Network, weights: Weights, samples: Sequence[Sample], cache: Path
) -> np.ndarray:
    """Zeros for an unreadable image, which then counts neither for nor against the attacker."""
    features = network.embed(weights, samples, cache).features
    return features.nan_to_num().double().cpu().numpy()


def _likeliest(logits: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """The likeliest class that each label allows; of all classes, where it allows none."""
    possible = allowed | ~allowed.any(axis=1, keepdims=True)
    return np.where(possible, logits, -np.inf).argmax(axis=1)


def _rows(array: np.ndarray, width: int) -> np.ndarray:
    return (array if array.shape[-1] == width else array.T).reshape(-1, width)


def _less_class_means(values: np.ndarray, classes: np.ndarray) -> np.ndarray:
    centred = values.copy()
    for index in np.unique(classes):
        centred[classes == index] -= values[classes == index].mean(axis=0)
    return centred


def _unit(rows: np.ndarray) -> np.ndarray:
    return rows / (np.linalg.norm(rows, axis=1, keepdims=True) + 1e-300)
