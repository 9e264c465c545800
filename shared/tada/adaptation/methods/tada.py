"""TADA without the source's images: a site's gradients are aligned with the source's statistics.

The cross-domain term matches their means and variances, and the cross-class term matches each new
class to the anchor classes. Neither cares whether an answer is right, so the source's loss must
hold the model: the Laplace posterior gives a quadratic model of it. The history term strengthens a
gradient along past ones. ``tada.equations.trajectory`` has the equations.
"""

from typing import Any, ClassVar

from tada.adaptation.method import MethodState
from tada.adaptation.self_training import SelfTraining


class Tada(SelfTraining[MethodState]):
    defaults: ClassVar[dict[str, Any]] = {
        "guard": False,
        "training": {"steps": 30, "learning_rate": 1e-3},
        "pseudo_labels": {"teacher": "self", "laplace": False, "threshold": 0},
        "losses": {"supervised": 1, "source": 1, "cross_domain": 1, "cross_class": 1}
        | dict.fromkeys(("pseudo_label", "entropy", "diversity", "consistency", "contrastive"), 0),
    }


METHOD = Tada
