"""UCDA as published: self-training in which uncertain images count less.

A pseudo-label is the model's own answer. Its weight is the certainty of a last-layer Laplace
posterior, and 0 unless both the source's and the adapted model give it enough probability. The
losses are those of ``tada.equations.ucda``.
"""

from tada.adaptation.method import MethodState
from tada.adaptation.self_training import SelfTraining


class Ucda(SelfTraining[MethodState]):
    defaults = {
        "guard": False,
        "training": {"steps": 30, "learning_rate": 1e-3},
        "pseudo_labels": {"teacher": "self", "laplace": True, "shares": "uniform"},
        "losses": {"supervised": 1, "cross_domain": 0, "cross_class": 0, "history": 0},
    }


METHOD = Ucda
