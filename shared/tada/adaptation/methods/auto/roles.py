"""What the federation knows about each class, read from the flat shared state."""

from torch import Tensor

from tada.adaptation import roles
from tada.adaptation.weights import Weights


class Roles(roles.Roles):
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

    def possible(self, weights: Weights) -> Tensor:
        """The labelled classes, and the orphans unless the sites turned out to lack them."""
        labelled = self.labelled(weights)
        return labelled | (self.untaught(labelled) & (weights["anchors"] >= 0))
