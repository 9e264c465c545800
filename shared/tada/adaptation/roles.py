"""What each class is to the source, and what the federation knows about it."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from tada.model.network import Weights
from tada.taxonomy import Taxonomy

EXCLUDED = -1e4
"""The logit of a class that is ruled out."""

EXPLAINED = 0.6
"""The unlabelled anchors count as absent if labelled images look novel this often, relative to
unlabelled ones."""


@dataclass(frozen=True)
class Roles:
    """``kinship`` is ``(classes, source classes)``: 1 where a class is, or is a part of, another.

    ``new`` marks the classes whose rows the source does not have: new classes, and parts.
    """

    kinship: Tensor
    new: Tensor

    @classmethod
    def of(cls, taxonomy: Taxonomy, classes: Sequence[str], device: torch.device) -> "Roles":
        parents = [taxonomy.parent(name) for name in classes]
        kinship = [[float(p == s) for s in range(len(taxonomy.source))] for p in parents]
        new = [name not in taxonomy.source for name in classes]
        return cls(torch.tensor(kinship, device=device), torch.tensor(new, device=device))

    @property
    def inherited(self) -> Tensor:
        """The classes that the source head can speak about."""
        return self.kinship.any(1)

    def labelled(self, weights: Weights) -> Tensor:
        """The classes that some site has labels for."""
        return weights["class/labelled"] > 0.5

    def unlabelled_anchors(self, weights: Weights) -> Tensor:
        """The classes that only the source can recognise, unless the sites turned out to lack them.

        A part counts only if none of its siblings has labels.
        """
        taken = self.kinship @ (self.labelled(weights).float() @ self.kinship) > 0
        unlabelled_novel, labelled_novel = weights["anchors"]
        absent = (unlabelled_novel > 0) & (labelled_novel > EXPLAINED * unlabelled_novel)
        return self.inherited & ~taken & ~absent

    def possible(self, weights: Weights) -> Tensor:
        """The classes that the model can predict."""
        return self.labelled(weights) | self.unlabelled_anchors(weights)
