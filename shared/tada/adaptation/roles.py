"""What each class is to the source."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from tada.data.taxonomy import Taxonomy


@dataclass(frozen=True)
class Roles:
    """``kinship`` is ``(classes, source classes)``: 1 where a class is, or is a part of, another.

    ``new`` marks the classes whose rows the source does not have: new classes, and parts.
    """

    kinship: Tensor
    new: Tensor

    @classmethod
    def of(cls, taxonomy: Taxonomy, classes: Sequence[str], device: torch.device) -> Self:
        parents = [taxonomy.parent(name) for name in classes]
        kinship = [[float(p == s) for s in range(len(taxonomy.source))] for p in parents]
        new = [name not in taxonomy.source for name in classes]
        return cls(torch.tensor(kinship, device=device), torch.tensor(new, device=device))

    @property
    def inherited(self) -> Tensor:
        """The classes that the source head can speak about."""
        return self.kinship.any(1)

    def untaught(self, labelled: Tensor) -> Tensor:
        """The classes that only the source can recognise: unlabelled anchors.

        A part counts as one if none of its siblings has labels either.
        """
        return self.inherited & (self.kinship @ (labelled.float() @ self.kinship) == 0)
