"""What a round exchanges, as the named arrays that are sent and stored: a state and an update.

Sites compute on the typed form of a state, :class:`tada.adaptation.method.MethodState`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from tada.package.file import Arrays
from tada.runtime.files import Format

SHARED_MODEL = Format("shared model", 1)
"""The file in which a run leaves its state."""

CLASS_ROWS = "class/"
"""An array whose name starts so has one row for each class of the federation."""

NOISY_SUMS = "class/noisy_sums"
WEIGHT, EVIDENCE = "weight", "evidence"


@dataclass(frozen=True)
class State:
    """The shared model: the agreed classes, and the float32 arrays that the sites train."""

    classes: tuple[str, ...]
    arrays: Arrays

    def filled_from(self, other: "State") -> Self:
        """This state with the values of ``other``, wherever that has them.

        ``other`` may lack the last classes, which only one site has. If an earlier release stored
        it, it may also lack arrays, or have further ones.
        """
        arrays = dict(self.arrays)
        for name in arrays.keys() & other.arrays.keys():
            given, own = other.arrays[name], arrays[name]
            rows = name.startswith(CLASS_ROWS)
            arrays[name] = np.concatenate([given, own[len(given) :]]) if rows else given
        return replace(self, arrays=arrays)


class NoisySums(State):
    """All that is shared under differential privacy, in place of a model."""

    @property
    def sums(self) -> np.ndarray:
        """``(classes, width + 1)``: each class's features and a count, added up over the rounds."""
        return self.arrays[NOISY_SUMS]


def stored_state(classes: Sequence[str], arrays: Arrays) -> State:
    """The state in a file. Release 0.2.0 stored noisy sums beside every model, as 0 if unused."""
    model = {name: array for name, array in arrays.items() if name != NOISY_SUMS}
    if model and not np.any(arrays.get(NOISY_SUMS, 0)):
        return State(tuple(classes), model)
    return NoisySums(tuple(classes), {NOISY_SUMS: arrays[NOISY_SUMS]})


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
        """Weighted deltas and their weights, which the coordinator needs only the sums of."""
        weights = {WEIGHT: np.array([self.weight], float), EVIDENCE: self.evidence.astype(float)}
        weighted = {name: d * weight_of(name, d, weights) for name, d in self.deltas.items()}
        return weighted | weights


def weight_of(name: str, array: np.ndarray, weights: Mapping[str, np.ndarray]) -> np.ndarray:
    """The weight behind an array or behind each of its rows, shaped to broadcast."""
    if name.startswith(CLASS_ROWS):
        return weights[EVIDENCE].reshape(-1, *[1] * (array.ndim - 1))
    return weights[WEIGHT][0]
