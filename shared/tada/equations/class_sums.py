"""Each class's features as a sum with one bounded term for each patient, to which noise is added.

Features are standardised, so their usual length is the root of their width: the ``radius``.
"""

import torch.nn.functional as F
from torch import Tensor

COUNT_LENGTH = 0.3
"""How much of a patient's vector of length 1 goes to the count of patients."""


def clipped(features: Tensor, radius: float) -> Tensor:
    """The features in units of ``radius``, none longer than 1."""
    return features / features.norm(dim=1, keepdim=True).clamp(min=radius)


def patient_sums(features: Tensor, members: Tensor, patients: Tensor, radius: float) -> Tensor:
    """``(classes, width + 1)``: clipped features and a count, each patient of length at most 1."""
    rows = clipped(features, radius) * (1 - COUNT_LENGTH**2) ** 0.5
    return (members / patients.bincount()[patients, None]).T @ F.pad(
        rows, (0, 1), value=COUNT_LENGTH
    )


def means_and_counts(sums: Tensor, radius: float | None = None) -> tuple[Tensor, Tensor]:
    """The mean clipped features and the numbers of patients in :func:`patient_sums`."""
    radius = radius or (sums.shape[1] - 1) ** 0.5
    counts = sums[:, -1] / COUNT_LENGTH
    features = radius * sums[:, :-1] / (1 - COUNT_LENGTH**2) ** 0.5
    return features / counts.clamp(min=1)[:, None], counts
