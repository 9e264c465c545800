"""A site under differential privacy: what it adds to the noisy sums, and learns from them."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from tada.adaptation.pool import Pool
from tada.adaptation.site import Site
from tada.adaptation.weights import Weights, with_head
from tada.equations.class_sums import clipped, patient_sums
from tada.equations.ridge import LOGIT_GAP

LEAST_PATIENTS = 5


def patient_terms(pool: Pool) -> Iterator[np.ndarray]:
    """Each patient's labelled features by class, with their count."""
    radius = pool.features.shape[1] ** 0.5
    for patient in pool.patients[pool.labelled].unique():
        rows = pool.labelled & (pool.patients == patient)
        alone = torch.zeros_like(pool.patients[rows])
        sums = patient_sums(pool.features[rows], pool.labels[rows], alone, radius)
        yield sums.cpu().double().numpy() * (1 - 1e-6)


def head_from_means(
    site: Site, weights: Weights, means: Tensor, counts: Tensor
) -> tuple[Weights, Tensor]:
    """A first row for each new class that only other sites have labels for, and those classes.

    The row points from the site's mean image to the class's noisy mean, in the site's metric.
    """
    pool, features = site.pool, site.pool.features
    radius = features.shape[1] ** 0.5
    centre = radius * clipped(features, radius).mean(0)
    rows = torch.cholesky_solve((means - centre).T, pool.geometry.root, upper=True).T
    rows = rows * LOGIT_GAP / 4 / (features @ rows.T).std(0, correction=0).clamp(min=1e-9)[:, None]
    learnt = site.roles.new & (counts >= LEAST_PATIENTS) & ~pool.labelled_classes
    weight = torch.where(learnt[:, None], rows, weights["class/weight"])
    bias = torch.where(learnt, -rows @ pool.geometry.mean, weights["class/bias"])
    return with_head(weights, weight, bias), learnt
