"""A site's update under differential privacy: a sum with one bounded term for each patient."""

from collections.abc import Iterator

import numpy as np
import torch

from tada.adaptation.network import Weights, with_head
from tada.adaptation.trainer import Trainer
from tada.equations.ridge import LOGIT_GAP
from tada.federation.updates import NOISY_SUMS, Arrays, State, layout
from tada.package.noisy_head import clipped, means_and_counts, patient_sums

LEAST_PATIENTS = 5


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
        yield zeros | {NOISY_SUMS: sums}


def with_noisy_means(trainer: Trainer, weights: Weights) -> Weights:
    """``weights`` with a first row for each new class that only other sites have labels for.

    The row points from the site's mean image to the class's noisy mean.
    """
    if not weights[NOISY_SUMS].any():
        return weights
    pool, features = trainer.pool, trainer.pool.geometry.features
    radius = features.shape[1] ** 0.5
    means, counts = means_and_counts(weights[NOISY_SUMS] / trainer.recipe.rounds, radius)
    centre = radius * clipped(features, radius).mean(0)
    rows = torch.cholesky_solve((means - centre).T, pool.geometry.root, upper=True).T
    rows = rows * LOGIT_GAP / 4 / (features @ rows.T).std(0, correction=0).clamp(min=1e-9)[:, None]
    learnt = trainer.roles.new & (counts >= LEAST_PATIENTS) & ~pool.labelled_classes
    return with_head(
        weights | {"class/labelled": learnt.float()},
        torch.where(learnt[:, None], rows, weights["class/weight"]),
        torch.where(learnt, -rows @ pool.geometry.mean, weights["class/bias"]),
        cautious=learnt,
    )
