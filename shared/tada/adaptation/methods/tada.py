"""TADA as published: the site's gradients are aligned with the source's, in its subspaces.

The cross-domain term matches their means and variances class by class, and the cross-class term
matches each new class to the anchor classes. The history term strengthens a gradient along past
ones. Pseudo-labels only sort images into classes. ``tada.equations.trajectory`` has the equations.
"""

from tada.adaptation.method import MethodState
from tada.adaptation.self_training import SelfTraining


class Tada(SelfTraining[MethodState]):
    defaults = {
        "guard": False,
        "training": {"steps": 30, "learning_rate": 1e-3},
        "pseudo_labels": {"teacher": "self", "laplace": False, "threshold": 0},
        "losses": {"supervised": 1, "cross_domain": 1, "cross_class": 1}
        | dict.fromkeys(("pseudo_label", "entropy", "diversity", "consistency", "contrastive"), 0),
    }


METHOD = Tada
