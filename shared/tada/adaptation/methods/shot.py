"""SHOT (Liang et al., 2020), a baseline: the features are trained under a fixed head.

It maximises the information in the predictions, which are to be confident and spread evenly over
the classes. A pseudo-label is the class of the nearest centroid.
"""

from tada.adaptation.method import MethodState
from tada.adaptation.self_training import SelfTraining


class Shot(SelfTraining[MethodState]):
    defaults = {
        "guard": False,
        "training": {"steps": 30, "learning_rate": 1e-3, "fixed_head": True},
        "pseudo_labels": {
            "teacher": "centroids",
            "laplace": False,
            "threshold": 0,
            "shares": "uniform",
        },
        "losses": {"pseudo_label": 0.3, "entropy": 1, "diversity": 1}
        | dict.fromkeys(
            ("consistency", "contrastive", "cross_domain", "cross_class", "history"), 0
        ),
    }


METHOD = Shot
