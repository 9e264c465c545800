"""A site's update under differential privacy: a sum with one bounded term for each patient."""

from collections.abc import Iterator

import numpy as np
import torch

from tada.adaptation.trainer import Trainer
from tada.source.private import patient_sums
from tada.updates import EVIDENCE, Arrays, State, layout


def patient_summands(trainer: Trainer, state: State) -> Iterator[Arrays]:
    """Each patient's labelled features by class, with their count."""
    pool = trainer.pool
    features = pool.geometry.features
    zeros = {name: np.zeros(shape) for name, shape in layout(state).items()}
    for patient in pool.patients[pool.labelled].unique():
        rows = pool.labelled & (pool.patients == patient)
        alone = torch.zeros_like(pool.patients[rows])
        sums = patient_sums(features[rows], pool.labels[rows], alone, features.shape[1] ** 0.5)
        sums = sums.double().cpu().numpy() * (1 - 1e-6)
        yield zeros | {"class/weight": sums[:, :-1], EVIDENCE: sums[:, -1]}
