"""The coordinator's step from a sum of updates. It needs only the sum, so they can be masked."""

from collections.abc import Mapping

import numpy as np

from tada.adaptation.state import EVIDENCE, NOISY_SUMS, WEIGHT, NoisySums, State, weight_of


def layout(state: State) -> dict[str, tuple[int, ...]]:
    """The names and shapes of the arrays that every site answers with, in their order."""
    shapes = {name: state.arrays[name].shape for name in sorted(state.arrays)}
    return shapes | {WEIGHT: (1,), EVIDENCE: (len(state.classes),)}


def aggregate(state: State, total: Mapping[str, np.ndarray]) -> State:
    """The next state, from the sum of the sites' summands.

    A class's row is averaged over the sites that have evidence for it. Rows with less than one
    image's evidence stay as they are. Noisy sums are not averaged but added up over the rounds.
    """
    if isinstance(state, NoisySums):
        sums = (state.sums + total[NOISY_SUMS]).astype(np.float32)
        return NoisySums(state.classes, {NOISY_SUMS: sums})
    arrays = {}
    for name, array in state.arrays.items():
        weight = weight_of(name, array, total)
        step = np.where(weight >= 1, total[name] / np.maximum(weight, 1), 0)
        arrays[name] = (array + step).astype(np.float32)
    return State(state.classes, arrays)
