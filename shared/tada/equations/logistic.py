"""Yes-or-no heads: logistic regression with a Gaussian prior, its calibration and its AUC."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

NEWTON_STEPS, HALVINGS = 25, 12
LEAST_SLOPE = 0.05
ROWS_FOR_AXES = 2048


def fit(design: Tensor, targets: Tensor, mean: Tensor, precision: Tensor) -> Tensor:
    """The ``w`` with the least summed cross-entropy plus ``sum(precision * (w - mean)^2) / 2``.

    Example:
        >>> fit(torch.ones(4, 1), torch.tensor([1.0, 1, 1, 0]), torch.zeros(1), torch.zeros(1))
        tensor([1.0986])
    """

    def loss(w: Tensor) -> Tensor:
        errors = F.binary_cross_entropy_with_logits(design @ w, targets, reduction="sum")
        return errors + precision @ (w - mean).square() / 2

    w, least = mean, loss(mean)
    for _ in range(NEWTON_STEPS):
        p = (design @ w).sigmoid()
        gradient = design.T @ (p - targets) + precision * (w - mean)
        step = torch.linalg.solve((design.T * (p * (1 - p))) @ design + precision.diag(), gradient)
        if gradient @ step < 1e-3:
            return w - step
        tried = (w - step / 2**halving for halving in range(HALVINGS))
        if (better := next((v for v in tried if loss(v) < least), None)) is None:
            break
        w, least = better, loss(better)
    return w


def platt(logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """The slope and intercept that calibrate held-out logits. Few cases leave the slope near 1."""
    centre, tensor = logits.mean(), logits.new_tensor
    design = F.pad((logits - centre)[:, None], (0, 1), value=1)
    slope, _ = fit(design, targets, tensor([1.0, 0]), tensor([1.0, 0.01]))
    slope = slope.clamp(min=LEAST_SLOPE)
    return slope, intercept_for(slope * logits, targets.mean())


def intercept_for(logits: Tensor, prevalence: Tensor) -> Tensor:
    """What to add to the logits so that their mean probability is ``prevalence``."""
    low, high = -logits.max() - 20, -logits.min() + 20
    for _ in range(30):
        middle = (low + high) / 2
        low, high = (
            (low, middle) if (logits + middle).sigmoid().mean() > prevalence else (middle, high)
        )
    return (low + high) / 2


def f1_threshold(probabilities: Tensor) -> Tensor:
    """``(columns,)``: the threshold with the best expected F1, which is half of that F1."""
    hits = probabilities.sort(0, descending=True).values.cumsum(0)
    called = torch.arange(1, len(hits) + 1, device=hits.device)[:, None]
    return (hits / (called + hits[-1])).amax(0).clamp(min=0.01)


def placements(scores: Tensor, positive: Tensor) -> Tensor:
    """The fraction of the other side's rows that each row is ranked rightly against.

    Their mean over either side is the AUC, and their spread gives DeLong's standard error.
    """

    def below(these: Tensor, others: Tensor) -> Tensor:
        ordered = others.sort().values
        ranks = torch.searchsorted(ordered, these) + torch.searchsorted(ordered, these, right=True)
        return ranks / (2 * len(others))

    return torch.where(
        positive, below(scores, scores[~positive]), 1 - below(scores, scores[positive])
    )


class Axes(NamedTuple):
    """The leading principal directions ``(width, rank)`` of some rows, and the variance in each."""

    centre: Tensor
    directions: Tensor
    variances: Tensor

    @classmethod
    def of(cls, features: Tensor, rank: int) -> "Axes":
        """At most half of all directions, so that the others show how much noise a mean holds."""
        centre = features.mean(0)
        some = features[:: -(-len(features) // ROWS_FOR_AXES)] - centre
        if len(some) < some.shape[1]:
            energies, scores = torch.linalg.eigh((some @ some.T).cpu())
            directions = F.normalize(some.T @ scores.to(some), dim=0)
        else:
            energies, directions = torch.linalg.eigh((some.T @ some).cpu())
        kept = energies > 1e-5 * energies[-1]
        kept[: -min(rank, some.shape[1] // 2)] = False
        return cls(centre, directions[:, kept].to(some), energies[kept].to(some) / len(some))

    def scores(self, features: Tensor) -> Tensor:
        return features @ self.directions - self.centre @ self.directions

    def evidence(self, difference: Tensor, count: Tensor) -> tuple[Tensor, Tensor]:
        """A noisy mean difference over ``count`` patients along the axes, and its precision there.

        It errs by sampling, and by as much noise as it has in the other directions.
        """
        along = difference @ self.directions
        others = len(difference) - len(along)
        noise = (difference.square().sum() - along.square().sum()).clamp(min=0) / others
        return along, count / (self.variances + count * noise)

    def prior(self, difference: Tensor, count: Tensor, penalty: float) -> tuple[Tensor, Tensor]:
        """The mean and precision of a head along the axes, given such :meth:`evidence`.

        Under linear discriminant analysis the difference is ``variances * head``. With no count,
        the head is expected to be 0, with ``penalty`` times the total variance as its precision.
        """
        along, sure = self.evidence(difference, count)
        precision = penalty * self.variances.sum() + sure * self.variances.square()
        return sure * self.variances * along / precision, precision
