"""A site's images with their findings, and the head that gives each finding a sigmoid."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from tada.adaptation.head import Head
from tada.adaptation.pool import Geometry, Pool
from tada.equations.logistic import Axes, placements

RANK = 256
"""Heads are corrected along so many of the site's principal directions."""


class PrincipalGeometry(Geometry):
    @cached_property
    def axes(self) -> Axes:
        return Axes.of(self.features, RANK)


@dataclass(frozen=True)
class FindingsPool(Pool):
    """``allowed`` marks the findings that are not known to be absent, and ``found`` the present."""

    geometry: PrincipalGeometry
    found: Tensor

    @cached_property
    def labelled(self) -> Tensor:
        return self.named

    @cached_property
    def labels(self) -> Tensor:
        return self.found.float()

    @cached_property
    def known(self) -> Tensor:
        return self.found | ~self.allowed

    @cached_property
    def labelled_classes(self) -> Tensor:
        """The findings that some image has, and some image lacks."""
        return self.found.any(0) & ~self.allowed.all(0)

    def hiding(self, rows: Tensor) -> Self:
        hidden = rows[:, None]
        allowed, found = self.allowed | hidden, self.found & ~hidden
        return replace(self, allowed=allowed, found=found, named=self.named & ~rows)


class SigmoidHead(Head):
    def probabilities(self, logits: Tensor) -> Tensor:
        return logits.sigmoid()

    def judge(self, logits: Tensor, pool: Pool) -> tuple[Tensor, float]:
        """Each row's part in the mean AUC, so that the guard's test is a cautious DeLong test."""
        assert isinstance(pool, FindingsPool)
        parts, findings = torch.zeros_like(logits[:, 0]), pool.labelled_classes.nonzero()[:, 0]
        for finding in findings.tolist():
            known = pool.known[:, finding]
            positive = pool.found[known, finding]
            side = torch.where(positive, positive.sum(), (~positive).sum())
            parts[known] += placements(logits[known, finding], positive) / side / 2
        return parts[pool.named], 100 * float(parts.sum()) / max(len(findings), 1)


def mean_difference(
    features: Tensor, positive: Tensor, patients: Tensor, logits: Tensor | None = None
) -> Tensor:
    """The mean of the positive patients less that of the negative ones.

    With ``logits``, each image counts by twice its residual once the two sides are balanced. That
    is the gradient of a head, and leaves out what the head has learnt already.
    """
    sides = 2 * patients + positive
    weights = 1 / sides.bincount()[sides].to(features)
    weights /= torch.where(positive, weights[positive].sum(), -weights[~positive].sum())
    if logits is not None:
        balanced = logits - weights.abs() @ logits / 2
        weights *= 2 * torch.where(positive, -balanced, balanced).sigmoid()
    return weights @ features - weights.sum() * features.mean(0)
