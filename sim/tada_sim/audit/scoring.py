"""How well the signals tell members from non-members."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score, roc_curve
from sklearn.model_selection import GroupKFold

from tada_sim.audit.signals import INFORMED, PLAIN, POPULATION, Trial

FOLDS = 5
KEPT = (1, 4, 16, 64)
"""How many of its best signals an attack may keep. Those without a trace only add noise."""


def score(trials: Sequence[Trial]) -> dict[str, Any]:
    """The best of the attacks on a single image, each of them, and the informed attack.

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

    attacks = {kind: attack([kind]) for kind in PLAIN} | {POPULATION: attack([*PLAIN, POPULATION])}
    return {
        **{key: max(found[key] for found in attacks.values()) for key in attacks[PLAIN[0]]},
        "members": int(member.sum()),
        "attacks": attacks,
        INFORMED: attack([*PLAIN, POPULATION, INFORMED]),
        "unread": sorted({name for trial in trials for name in trial.unread}),
    }


def _beliefs(columns: list[np.ndarray], member: np.ndarray, patients: list[str]) -> np.ndarray:
    if not columns:
        return np.zeros(len(member))
    signals, groups = np.stack(columns, axis=1), np.unique(patients, return_inverse=True)[1]
    beliefs = np.zeros(len(member))
    for known, scored in GroupKFold(FOLDS).split(signals, groups=groups):
        kept = _best_number(signals[known], member[known], groups[known])
        beliefs[scored] = _fitted(signals[known], member[known], kept, signals[scored])
    return beliefs


def _best_number(signals: np.ndarray, member: np.ndarray, groups: np.ndarray) -> int:
    """The number of signals that serves best on held-out patients."""
    folds = list(GroupKFold(3).split(signals, groups=groups))

    def auc(kept: int) -> float:
        beliefs = np.zeros(len(member))
        for known, held in folds:
            beliefs[held] = _fitted(signals[known], member[known], kept, signals[held])
        return float(roc_auc_score(member, beliefs))

    total = signals.shape[1]
    return max([*(kept for kept in KEPT if kept < total), total], key=auc)


def _fitted(signals: np.ndarray, member: np.ndarray, kept: int, unknown: np.ndarray) -> np.ndarray:
    """Beliefs about ``unknown``, from the signals whose means differ most between the halves."""
    best = np.argsort(-abs((member - member.mean()) @ signals))[:kept]
    model = LogisticRegression(C=0.1, max_iter=1000).fit(signals[:, best], member)
    return model.decision_function(unknown[:, best])


def _roc(member: np.ndarray, beliefs: np.ndarray) -> dict[str, float]:
    false, true, _ = roc_curve(member, beliefs, drop_intermediate=False)
    return {
        "auc": round(float(roc_auc_score(member, beliefs)), 4),
        "tpr_at_1pct_fpr": round(float(true[false <= 0.01].max()), 4),
    }
