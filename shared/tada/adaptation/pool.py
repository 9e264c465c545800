"""A site's training images, as the tensors that adaptation works on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from tada.data.sample import Sample
from tada.method import laplace
from tada.method.familiarity import spread
from tada.method.neighbours import Graph, nearest, neighbour_scatter, whiten

METRIC_NEIGHBOURS = 3
GRAPH_NEIGHBOURS = 10
SHRINKAGE = 1.5
POSTERIOR_RANK = 32


class Geometry:
    """What the images say without their labels. It never leaves the site.

    Args:
        views: ``(views, samples, width)``, the frozen backbone's standardised features.
        learn_metric: If False, the metric only evens out the features' spread.
    """

    def __init__(self, views: Tensor, *, learn_metric: bool) -> None:
        self._views, self._learn_metric = views, learn_metric
        self.features = views.mean(0)
        self.mean, self.spread = self.features.mean(0), spread(self.features)

    @cached_property
    def metric(self) -> Tensor:
        """The covariance of what does not matter, with the features' variance on its diagonal.

        It is that of the differences between nearest neighbours and between an image's views,
        shrunk towards its diagonal. The site's images have a mean squared length of 1 under it.
        """
        unit = (self.features - self.mean) / self.spread
        metric = torch.eye(unit.shape[1], device=unit.device)
        if self._learn_metric:
            scatters = [neighbour_scatter(unit, nearest(unit, METRIC_NEIGHBOURS))]
            if len(self._views) > 1:
                turned = (self._views[0] - self._views[1]) / self.spread
                scatters.append((turned - turned.mean(0)).T @ (turned - turned.mean(0)))
            for scatter in scatters:
                metric += (
                    scatter / scatter.diag().mean().clamp(min=1e-12) / len(scatters) / SHRINKAGE
                )
        length = whiten(unit, metric).square().sum(1).mean().clamp(min=1)
        return length * metric * self.spread.outer(self.spread)

    @cached_property
    def graph(self) -> Graph:
        return nearest(whiten(self.features - self.mean, self.metric), GRAPH_NEIGHBOURS)

    def posterior(self, logits: Tensor, head: Tensor) -> laplace.KroneckerPosterior:
        """The Laplace posterior of a head on these images, under a prior as wide as the head."""
        precision = 1 / head.square().mean().clamp(min=1e-8)
        return laplace.from_factors(laplace.class_factor(logits), self._feature_factor, precision)

    @cached_property
    def _feature_factor(self) -> tuple[Tensor, Tensor, Tensor]:
        second_moment = self.features.T @ self.features / len(self.features)
        return laplace.low_rank(second_moment, POSTERIOR_RANK)


@dataclass(frozen=True)
class Pool:
    """Training images with their labels.

    Attributes:
        allowed: ``(samples, classes)``. A label allows one class; the name of a source class that
            is split allows its parts; no label allows all that the site may have.
        named: ``(samples,)``, whether an image has a label of either kind.
    """

    samples: Sequence[Sample]
    geometry: Geometry
    patients: Tensor
    allowed: Tensor
    named: Tensor

    @property
    def labelled(self) -> Tensor:
        """Whether an image's class is known exactly."""
        return self.named & (self.allowed.sum(1) == 1)

    @property
    def labels(self) -> Tensor:
        """``(samples, classes)``: one-hot, and zero for an image whose class is not known."""
        return (self.allowed & self.labelled[:, None]).float()

    def hiding(self, rows: Tensor) -> "Pool":
        """The same images, with the labels of ``rows`` taken away."""
        allowed = torch.where(rows[:, None], self.allowed.any(0), self.allowed)
        return replace(self, allowed=allowed, named=self.named & ~rows)

    def count_patients(self, members: Tensor) -> Tensor:
        """The number of patients in each column of a ``(samples, groups)`` mask."""
        totals = members.new_zeros(
            int(self.patients.max()) + 1, members.shape[1], dtype=torch.float
        )
        return (totals.index_add(0, self.patients, members.float()) > 0).sum(0)


def hard(scores: Tensor) -> Tensor:
    """The one-hot of each row's best class."""
    return F.one_hot(scores.argmax(1), scores.shape[1]).float()
