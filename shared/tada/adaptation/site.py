"""A site's training data as a method sees it. Test rows are never in it."""

from dataclasses import dataclass, field, replace
from typing import Self

from torch import Tensor

from tada.adaptation.head import Head
from tada.adaptation.pool import Pool
from tada.adaptation.roles import Roles
from tada.adaptation.source_head import SourceHead
from tada.adaptation.weights import Weights, adapt


@dataclass(frozen=True, eq=False, kw_only=True)
class Site:
    """Rows of features with their labels. The task says what a row is: an image, or a nucleus.

    Attributes:
        source: The source's head, and through it every part of the package.
        source_weights: The source's model over this site's classes.
        seen: ``(classes,)``, False for those that the site declares absent.
        class_mix: ``(classes,)`` with sum 1, if the site states what it expects. A share may be 0.
        grades: ``(classes,)``, if the recipe orders them: each one's rank, or NaN off the scale.
        local: What is made from this site stays there, and so may fit its rows closely. Otherwise
            it is sent, and the rows and classes that the site withholds are left out.
        local_weights: Tensors that the site uses beside the shared ones, and never sends.
    """

    classes: tuple[str, ...]
    pool: Pool
    head: Head
    source: SourceHead
    source_weights: Weights
    seen: Tensor
    class_mix: Tensor | None = None
    grades: Tensor | None = None
    local: bool = True
    local_weights: Weights = field(default_factory=dict)

    @property
    def roles(self) -> Roles:
        return self.head.roles

    @property
    def present(self) -> Tensor:
        """``(classes,)``: those that some row may be of."""
        return self.pool.allowed.any(0)

    def features(self, weights: Weights) -> Tensor:
        """The pool's standardised features under the backbone of ``weights``."""
        return self.pool.features

    def adapted(self, weights: Weights) -> Tensor:
        """What the head of ``weights`` reads for each row."""
        return adapt(weights, self.features(weights))

    def logits(self, weights: Weights, possible: Tensor) -> Tensor:
        return self.head.logits(weights, self.adapted(weights), possible)

    def hiding(self, rows: Tensor) -> Self:
        """The same site, with the labels of ``rows`` taken away."""
        return replace(self, pool=self.pool.hiding(rows))
