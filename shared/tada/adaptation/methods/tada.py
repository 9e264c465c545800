"""TADA without the source's images: a site's gradients are aligned with the source's statistics.

The cross-domain term matches their means and variances, and the cross-class term matches each new
class to the anchor classes. Neither cares whether an answer is right, so the source's loss must
hold the model: the Laplace posterior gives a quadratic model of it. The history term strengthens a
gradient along past ones. ``tada.equations.trajectory`` has the equations.
"""

from typing import Any, ClassVar

from pydantic import Field

from tada.adaptation.image_site import ImageSite
from tada.adaptation.method import MethodState
from tada.adaptation.self_training import SelfTraining
from tada.runtime.settings import Settings


class Tada(SelfTraining[MethodState]):
    class Options(Settings):
        centring: float = Field(default=1, ge=0, le=1)
        """How much of the gap between the site's mean feature and the source's is taken off."""

    defaults: ClassVar[dict[str, Any]] = {
        "guard": False,
        "training": {"steps": 30, "learning_rate": 1e-3},
        "pseudo_labels": {"teacher": "self", "laplace": False, "threshold": 0},
        "losses": {"supervised": 1, "source": 1, "cross_domain": 1, "cross_class": 1}
        | dict.fromkeys(("pseudo_label", "entropy", "diversity", "consistency", "contrastive"), 0),
    }

    def begin(self, site: ImageSite) -> ImageSite:
        """Give the site an offset, which stays there, and which the source's loss does not see.

        The paper's whole network can treat two laboratories differently. A shared linear head on
        frozen features cannot, so the source's loss would also forbid undoing the site's shift.
        """
        if not site.source.standardisation["mean"].any():  # The package lacks the source's mean.
            return site
        offset = self.options.centring * site.pool.features.mean(0)
        return site.with_local_weights({"offset": offset})


METHOD = Tada
