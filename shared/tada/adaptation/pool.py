"""A site's training images, as the tensors that adaptation works on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from tada.data.sample import Sample
from tada.encoders.embedding import patient_numbers
from tada.equations import laplace
from tada.equations.calibration import patient_folds
from tada.equations.familiarity import spread
from tada.equations.neighbours import Graph, nearest, neighbour_scatter
from tada.equations.ridge import Posterior, Ridge, class_balance, whiten
from tada.equations.shift import widest_axes

METRIC_NEIGHBOURS = 3
GRAPH_NEIGHBOURS = 10
SHRINKAGE = 6.0
POSTERIOR_RANK = 32
FOLDS = 5


class Geometry:
    """The metric and the neighbour graph of the features, without labels. It never leaves the site.

    Args:
        features: The frozen backbone's, standardised.
        learn_metric: If False, the metric only evens out the features' spread.
    """

    def __init__(self, features: Tensor, *, learn_metric: bool) -> None:
        self.features, self.learn_metric = features, learn_metric
        self.mean, self.spread = features.mean(0), spread(features)
        self._between: Graph | None = None
        self._regressions: dict[float, Posterior] = {}

    @cached_property
    def root(self) -> Tensor:
        """The Cholesky factor of the metric: the covariance of what does not matter.

        That is the covariance of the differences between nearest neighbours, shrunk towards the
        features' own variances. The site's images have a mean squared length of 1 under it.
        """
        unit = (self.features - self.mean) / self.spread
        metric = torch.eye(unit.shape[1], device=unit.device)
        if self.learn_metric:
            scatter = neighbour_scatter(unit, nearest(unit, METRIC_NEIGHBOURS))
            metric += scatter / (SHRINKAGE * scatter.diag().mean()).clamp(min=1e-12)
        root = torch.linalg.cholesky(metric, upper=True)
        length = whiten(unit[:: len(unit) // 256 + 1], root).square().sum(1).mean().clamp(min=1)
        return length.sqrt() * root * self.spread

    @cached_property
    def ridge(self) -> Ridge:
        return Ridge(self.features, self.root)

    @cached_property
    def widest_axes(self) -> tuple[Tensor, Tensor]:
        return widest_axes(self.features)

    def plain_ridge(self, rows: Tensor) -> Ridge:
        """A solver for ``rows`` that knows of the other images only their mean and spread."""
        return Ridge(self.features[rows], len(self.spread) ** 0.5 * self.spread.diag(), self.mean)

    def regression(self, penalty: float) -> Posterior:
        """The regression on all the whitened images."""
        if penalty not in self._regressions:
            self._regressions[penalty] = Posterior(self.ridge.whitened, penalty)
        return self._regressions[penalty]

    @cached_property
    def graph(self) -> Graph:
        return nearest(self.ridge.whitened, GRAPH_NEIGHBOURS)

    def graph_between(self, groups: Tensor) -> Graph:
        """The graph without edges inside ``groups``, which must be the same at every call."""
        if self._between is None:
            alone = len(groups.unique()) == len(groups)
            self._between = (
                self.graph if alone else nearest(self.ridge.whitened, GRAPH_NEIGHBOURS, groups)
            )
        return self._between

    def posterior(self, logits: Tensor, head: Tensor) -> laplace.KroneckerPosterior:
        """The Laplace posterior of a head on these images, under a prior as wide as the head."""
        precision = 1 / head.square().mean().clamp(min=1e-8)
        return laplace.from_factors(laplace.class_factor(logits), self._feature_factor, precision)

    @cached_property
    def _feature_factor(self) -> tuple[Tensor, Tensor, Tensor]:
        return laplace.feature_factor(self.features, POSTERIOR_RANK)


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

    @classmethod
    def of(
        cls,
        samples: Sequence[Sample],
        features: Tensor,
        labels: Sequence[str | None],
        allows: Mapping[str, list[bool]],
        seen: list[bool],
        learn_metric: bool = False,
    ) -> Self:
        """From each row's label, the classes that each label ``allows``, and those of no label."""
        allowed = [allows[label] if label else seen for label in labels]
        return cls(
            samples,
            Geometry(features, learn_metric=learn_metric),
            patient_numbers(samples).to(features.device),
            features.new_tensor(allowed, dtype=torch.bool),
            features.new_tensor([bool(label) for label in labels], dtype=torch.bool),
        )

    @property
    def features(self) -> Tensor:
        """``(rows, width)``, standardised."""
        return self.geometry.features

    def with_features(self, features: Tensor) -> Self:
        return replace(self, geometry=Geometry(features, learn_metric=self.geometry.learn_metric))

    @cached_property
    def labelled(self) -> Tensor:
        """Whether an image's class is known exactly."""
        return self.named & (self.allowed.sum(1) == 1)

    @cached_property
    def labels(self) -> Tensor:
        """``(samples, classes)``: one-hot, and zero for an image whose class is not known."""
        return (self.allowed & self.labelled[:, None]).float()

    @cached_property
    def labelled_classes(self) -> Tensor:
        return self.labels.any(0)

    @cached_property
    def label_balance(self) -> Tensor:
        """A weight for each label, of mean 1, that makes every class count the same."""
        weights = class_balance(self.labels)
        return weights * self.labelled.float().mean()

    @property
    def strangers(self) -> Graph:
        """Each image's nearest neighbours among other patients' images.

        One patient's images resemble each other whatever their classes, so their agreement shows
        neither that classes cluster nor that predictions are right.
        """
        return self.geometry.graph_between(self.patients)

    def folds(self) -> list[Tensor]:
        """Masks that deal the labelled images out by patient."""
        labelled = self.labelled
        fold = torch.full_like(self.patients, -1)
        labels = self.labels[labelled].argmax(1)
        fold[labelled] = patient_folds(self.patients[labelled], labels, FOLDS)
        return [fold == index for index in range(int(fold.max()) + 1)]

    def hiding(self, rows: Tensor) -> Self:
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
