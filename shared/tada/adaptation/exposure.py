"""What someone who holds a party's images can compute of them: the audit's view of a task."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from scipy.special import logsumexp
from torch import Tensor

from tada.adaptation.network import Network
from tada.data.sample import Sample
from tada.package.file import Arrays
from tada.recipe import Recipe


@dataclass(eq=False)
class Exposure(ABC):
    """A subclass sets ``rows`` and ``features`` when it is made. It is not told who is a member.

    A *candidate* is what has one label: an image, or a bag.

    Attributes:
        rows: The place among ``samples`` of each candidate, or of its first sample.
        features: ``(candidates, width)``, standardised: what each would add to a sum.
    """

    network: Network
    samples: Sequence[Sample]
    recipe: Recipe
    classes: tuple[str, ...]
    cache: Path
    rows: list[int] = field(init=False)
    features: np.ndarray = field(init=False)

    @abstractmethod
    def logits(self, weights: Arrays) -> np.ndarray:
        """``(candidates, classes)``."""

    def log_odds(self, logits: np.ndarray) -> np.ndarray:
        """``log(p / (1 - p))`` of each class, which does not saturate as ``p`` does."""
        others = [logsumexp(np.delete(logits, own, 1), axis=1) for own in range(logits.shape[1])]
        return logits - np.stack(others, axis=1)

    def targets(self, logits: np.ndarray) -> np.ndarray:
        """``(candidates, classes)``: 1 at a candidate's classes, and NaN where nothing is known.

        Here, at the likeliest class that its label allows, or of all where it allows none.
        """
        taxonomy, classes = self.network.package.taxonomy, self.classes
        labels = (self.samples[row].label or "" for row in self.rows)
        allowed = np.array([taxonomy.meanings(label, classes) for label in labels])
        possible = allowed | ~allowed.any(axis=1, keepdims=True)
        return np.eye(len(classes))[np.where(possible, logits, -np.inf).argmax(axis=1)]


def as_array(values: Tensor) -> np.ndarray:
    """Zeros for an unreadable image, which then counts neither for nor against the attacker."""
    return values.detach().nan_to_num().cpu().double().numpy()
