"""How well the signals tell members from non-members."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score, roc_curve
from sklearn.model_selection import GroupKFold, cross_val_predict

from tada_sim.audit.signals import INFORMED, PLAIN, Signals

FOLDS = 5


@dataclass(frozen=True)
class Trial:
    """The candidates of one party in one run."""

    signals: Signals
    member: np.ndarray
    patients: list[str]


def score(trials: Sequence[Trial]) -> dict[str, Any]:
    """The best of the plain attacks, each of them, and the informed attack on all signals.

    An attack weighs its signals by a logistic regression that never saw the patient it scores.
    """
    patients = [patient for trial in trials for patient in trial.patients]
    if len(set(patients)) < FOLDS:
        return {"auc": None, "tpr_at_1pct_fpr": None, "members": 0}
    member = np.concatenate([trial.member for trial in trials])
    keys = sorted({key for trial in trials for key in trial.signals})

    def attack(kinds: Sequence[str]) -> dict[str, float]:
        columns = [
            np.concatenate([t.signals.get(key, np.zeros(len(t.member))) for t in trials])
            for key in keys
            if key[0] in kinds
        ]
        return _roc(member, _beliefs(columns, member, patients))

    attacks = {kind: attack([kind]) for kind in PLAIN}
    return {
        **{key: max(found[key] for found in attacks.values()) for key in attacks[PLAIN[0]]},
        "members": int(member.sum()),
        "attacks": attacks,
        INFORMED: attack([*PLAIN, INFORMED]),
    }


def _beliefs(columns: list[np.ndarray], member: np.ndarray, patients: list[str]) -> np.ndarray:
    if not columns:
        return np.zeros(len(member))
    return cross_val_predict(
        LogisticRegression(max_iter=1000),
        np.stack(columns, axis=1),
        member,
        groups=patients,
        cv=GroupKFold(FOLDS),
        method="decision_function",
    )


def _roc(member: np.ndarray, beliefs: np.ndarray) -> dict[str, float]:
    false, true, _ = roc_curve(member, beliefs, drop_intermediate=False)
    return {
        "auc": round(float(roc_auc_score(member, beliefs)), 4),
        "tpr_at_1pct_fpr": round(float(true[false <= 0.01].max()), 4),
    }
