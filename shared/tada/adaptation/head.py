"""A site's head, which owns the likelihood. A task with another one overrides what differs."""

from dataclasses import dataclass

from torch import Tensor

from tada.adaptation.pool import Pool, hard
from tada.adaptation.roles import Roles
from tada.adaptation.weights import EXCLUDED, Weights, classify, moved
from tada.equations.ridge import LOGIT_GAP

LABELS_PENALTY = 0.3
"""The ridge penalty of a fit to a site's own labels."""


@dataclass(frozen=True)
class Head:
    """A linear layer and a softmax over the classes of ``roles``."""

    roles: Roles

    def logits(self, weights: Weights, adapted: Tensor, possible: Tensor) -> Tensor:
        """``(rows, classes)``, with all but the ``possible`` classes ruled out."""
        return classify(weights, adapted).masked_fill(~possible, EXCLUDED)

    def probabilities(self, logits: Tensor) -> Tensor:
        return logits.softmax(1)

    def answers(self, logits: Tensor) -> Tensor:
        """``(rows, classes)``: 1 at each class that is predicted, and 0 elsewhere."""
        return hard(logits)

    def judge(self, logits: Tensor, pool: Pool) -> tuple[Tensor, float]:
        """For the guard: how right each labelled row's logits are, and a score in percent.

        Here, 1 or 0 and the macro-F1.
        """
        answers, truth = self.answers(logits[pool.labelled]), pool.labels[pool.labelled]
        f1 = 2 * (answers * truth).sum(0) / (answers + truth).sum(0).clamp(min=1)
        return (answers == truth).all(1).float(), 100 * float(f1[truth.any(0)].mean())

    def losses(self, logits: Tensor, allowed: Tensor) -> Tensor:
        """Each row's cross-entropy. A label that names a split class is met by any of its parts."""
        return -logits.log_softmax(1).masked_fill(~allowed, EXCLUDED).logsumexp(1)

    def fit(self, pool: Pool, weights: Weights) -> Weights:
        """``weights`` after a class-balanced ridge regression on the labelled rows' residuals."""
        if not (rows := pool.labelled).any():
            return weights
        residuals = LOGIT_GAP * pool.labels[rows] - classify(weights, pool.features[rows])
        ridge = pool.geometry.plain_ridge(rows)
        return moved(weights, *ridge.fit(residuals, pool.label_balance[rows], LABELS_PENALTY))
