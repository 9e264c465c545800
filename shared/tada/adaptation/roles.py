"""What each class is to the source, and what the federation knows about it."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from tada.adaptation.network import Weights
from tada.data.taxonomy import Taxonomy

EXCLUDED = -1e4
"""The logit of a class that is ruled out."""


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

    def taught(self, weights: Weights) -> Tensor:
        """The classes that only the sites' labels define."""
        return self.labelled(weights) & self.new

    def seeded(self, weights: Weights) -> bool:
        """Whether such classes compete with unlabelled anchors."""
        return bool(
            self.taught(weights).any() & (self.possible(weights) & ~self.labelled(weights)).any()
        )

    def orphans(self, labelled: Tensor) -> Tensor:
        """The classes that only the source can recognise: unlabelled anchors.

        A part counts as one if none of its siblings has labels either.
        """
        return self.inherited & (self.kinship @ (labelled.float() @ self.kinship) == 0)

    def possible(self, weights: Weights) -> Tensor:
        """The labelled classes, and the orphans unless the sites turned out to lack them."""
        labelled = self.labelled(weights)
        return labelled | (self.orphans(labelled) & (weights["anchors"] >= 0))
