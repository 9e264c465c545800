"""Scores over test rows, as the scenarios' own scorer has them."""

from collections.abc import Sequence

from sklearn.metrics import f1_score, recall_score

from tada.data import Sample


def test_scores(samples: Sequence[Sample], answers: Sequence[str]) -> dict[str, float]:
    """Macro-F1 and balanced accuracy in percent, over the classes that the test rows have."""
    pairs = zip(samples, answers, strict=True)
    truth, guess = zip(*((s.label, a) for s, a in pairs if s.split == "test"), strict=True)
    over = {"labels": sorted(set(truth)), "average": "macro"}
    return {
        "macro_f1": 100 * f1_score(truth, guess, **over),
        "balanced_accuracy": 100 * recall_score(truth, guess, **over),
    }
