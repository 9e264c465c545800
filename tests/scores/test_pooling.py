from pathlib import Path

import numpy as np
import pytest

from tada.data import Sample
from tada.scores.groups import pool
from tada.scores.operating_point import choose
from tada.scores.predictions import Predictions


def predictions(first, review=False):
    first = np.array(first, np.float32)
    flags = np.broadcast_to(review, first.shape)
    return Predictions(("a", "b"), np.column_stack([first, 1 - first]), first, flags, flags)


@pytest.mark.parametrize("seed", range(20))
def test_cases_that_tie_at_the_threshold_are_all_found(seed):
    rng = np.random.default_rng(seed)
    scores, sensitivity = rng.integers(1, 21, 20 + seed) / 20, rng.choice([0.1, 0.7, 0.95])
    cases, promised = predictions(scores), sensitivity * (len(scores) + 1) - 1e-9
    found = choose(cases, np.arange(len(scores)), ("a",), sensitivity).positives(cases)
    assert found.sum() >= promised
    assert (scores > scores[found].min()).sum() < promised


def test_a_patient_is_the_mean_of_the_readable_images():
    listed = [("p", "a"), ("q", "a"), ("p", "a"), ("q", "b"), ("p", "a"), ("r", None), ("s", "a")]
    samples = [
        Sample(str(n), Path(), label, patient, patient_known=patient != "s")
        for n, (patient, label) in enumerate(listed)
    ]
    scores = np.array([0.9, 0.2, np.nan, 0.4, 0.7, np.nan, 0.5])
    groups = pool(samples, predictions(scores, np.isnan(scores)), "patient")
    assert (groups.names, groups.sizes) == (["p", "q", "r"], [3, 2, 1])
    assert groups.truths == ["a", None, None]
    assert groups.predictions.labels == ["a", "b", ""]
    assert groups.predictions.confidence[:2] == pytest.approx([0.8, 0.7])
    assert groups.predictions.review.tolist() == [False, False, True]
