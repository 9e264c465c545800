"""What a round exchanges: the shared state, a site's update, and the step from a sum of updates.

The coordinator needs only the sum of the sites' vectors, so the vectors can be masked.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

Arrays = dict[str, np.ndarray]

CLASS_ROWS = "class/"
"""An array whose name starts so has one row for each class of the federation."""

NOISY_SUMS = "class/noisy_sums"
"""All that sites send under differential privacy: each class's summed features, and a count."""

WEIGHT = "weight"
EVIDENCE = "evidence"


@dataclass(frozen=True)
class State:
    """The shared model: the agreed classes, and the float32 arrays that the sites train."""

    classes: tuple[str, ...]
    arrays: Arrays

    def extended(self, fresh: Arrays) -> Arrays:
        """These arrays, with the further rows that ``fresh`` has for a site's own classes."""
        return {
            name: np.concatenate([a, fresh[name][len(a) :]]) if name.startswith(CLASS_ROWS) else a
            for name, a in self.arrays.items()
        }


@dataclass(frozen=True)
class Update:
    """The change that one site proposes, before its policy has seen it.

    Attributes:
        deltas: The change of each array of the state.
        weight: The number of images behind the arrays that are not per class.
        evidence: ``(classes,)``, the weight behind each class's rows; 0 where there is none.
        patients: The number of patients behind the whole update.
        class_patients: ``(classes,)``, the number of patients behind each class's rows.
    """

    deltas: Arrays
    weight: float
    evidence: np.ndarray
    patients: int
    class_patients: np.ndarray

    @classmethod
    def nothing(cls, state: State) -> "Update":
        """The update of a site that has nothing to share."""
        none = np.zeros(len(state.classes), int)
        return cls({name: 0 * array for name, array in state.arrays.items()}, 0, none, 0, none)

    def summands(self) -> Arrays:
        """Weighted deltas and their weights, in the shapes of :func:`layout`."""
        weights = {WEIGHT: np.array([self.weight], float), EVIDENCE: self.evidence.astype(float)}
        weighted = {name: d * _weight_of(name, d, weights) for name, d in self.deltas.items()}
        return weighted | weights


def layout(state: State) -> dict[str, tuple[int, ...]]:
    """The names and shapes of the arrays that every site answers with, in their order."""
    shapes = {name: state.arrays[name].shape for name in sorted(state.arrays)}
    return shapes | {WEIGHT: (1,), EVIDENCE: (len(state.classes),)}


def aggregate(state: State, total: Mapping[str, np.ndarray]) -> State:
    """The next state, from the sum of the sites' summands.

    A class's row is averaged over the sites that have evidence for it. Rows with less than one
    image's evidence stay as they are. Noisy sums are not averaged but added up over the rounds.
    """
    if total[NOISY_SUMS].any():
        sums = (state.arrays[NOISY_SUMS] + total[NOISY_SUMS]).astype(np.float32)
        return State(state.classes, state.arrays | {NOISY_SUMS: sums})
    arrays = {}
    for name, array in state.arrays.items():
        weight = _weight_of(name, array, total)
        step = np.where(weight >= 1, total[name] / np.maximum(weight, 1), 0)
        arrays[name] = (array + step).astype(np.float32)
    return State(state.classes, arrays)


def _weight_of(name: str, array: np.ndarray, weights: Mapping[str, np.ndarray]) -> np.ndarray:
    if name.startswith(CLASS_ROWS):
        return weights[EVIDENCE].reshape(-1, *[1] * (array.ndim - 1))
    return weights[WEIGHT][0]
