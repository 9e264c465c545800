import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tada.scores.conformal import PredictionSets, patients_needed, threshold_rank
from tada.scores.operating_point import choose
from tada.scores.predictions import Predictions


def predictions(probabilities):
    names, zeros = tuple("abcd"[: probabilities.shape[1]]), np.zeros(len(probabilities))
    return Predictions(names, probabilities, zeros, zeros, zeros)


def draw(rng, count, shares, skill=(3, 1, -1, 0)):
    """An overconfident model, which is good at the first class and bad at the third."""
    truth = rng.choice(len(shares), count, p=shares)
    logits = rng.normal(size=(count, len(shares)))
    logits[np.arange(count), truth] += np.array(skill)[truth]
    odds = np.exp(2 * logits)
    return odds / odds.sum(axis=1, keepdims=True), truth


@settings(derandomize=True, deadline=None)
@given(st.integers(1, 99), st.integers(0, 150), st.integers(0, 99))
def test_an_operating_point_is_the_highest_that_keeps_its_promise(percent, spare, seed):
    """The oracle: each of n + 1 cases in turn is the new one, and the others calibrate."""
    count = patients_needed(1 - percent / 100) + spare + 1
    scores = np.random.default_rng(seed).permutation(np.linspace(0.1, 0.9, count))
    cases, found = predictions(np.c_[scores, 1 - scores]), 0
    for new in range(count):
        others = np.delete(np.arange(count), new)
        point = choose(cases.rows(others), others, ("a",), percent / 100)
        found += point.positives(cases.rows([new]))[0]
    assert 100 * (found - 1) < percent * count <= 100 * found


@pytest.mark.parametrize(("error", "patients"), [(0.5, 1), (0.1, 9), (1 - 0.95, 19), (0.03, 33)])
def test_a_rate_needs_patients_and_not_images(error, patients):
    assert threshold_rank(np.arange(patients), error) >= 1
    with pytest.raises(ValueError, match="cannot support"):
        threshold_rank(np.repeat(np.arange(patients - 1), 500), error)


def test_the_promise_holds_where_a_patients_images_are_all_alike():
    patients = np.repeat(np.arange(19), 50)
    assert patients[int(threshold_rank(patients, 0.1)) - 1] == 1  # the second of 19: 2 / 20


@pytest.mark.parametrize(
    ("shares", "count"),
    [([0.6, 0.25, 0.15], 120), ([0.8, 0.12, 0.04, 0.04], 100), ([0.3, 0.3, 0.4], 15)],
)
def test_sets_cover_as_asked(shares, count):
    rng = np.random.default_rng(0)
    new, truth = draw(rng, 5000, shares)
    covered = []
    for _ in range(400):
        sets = PredictionSets.calibrated(*draw(rng, count, shares), np.arange(count), 0.1)
        covered.append(sets.members(new)[np.arange(len(truth)), truth])
    covered = np.mean(covered, axis=0)
    assert covered.mean() == pytest.approx(0.9, abs=0.02)
    for index in np.flatnonzero(np.multiply(shares, count) > 17):
        assert covered[truth == index].mean() == pytest.approx(0.9, abs=0.02)


def test_rare_classes_share_a_threshold_with_the_smallest_other():
    truth = np.repeat([0, 1, 2], [30, 12, 3])
    probabilities = np.random.default_rng(0).dirichlet(np.ones(4), len(truth))
    sets = PredictionSets.calibrated(probabilities, truth, np.arange(len(truth)), 0.1)
    scores = probabilities[np.arange(len(truth)), truth]
    groups = scores[:30], scores[30:], scores[30:], scores
    assert np.allclose(sets.thresholds, [np.quantile(g, 0.1, method="weibull") for g in groups])
    assert sets.by_class.tolist() == [True, False, False, False]


def test_a_set_lists_the_likeliest_first_and_may_be_empty():
    sets = PredictionSets(np.array([0.3, 0.5, 0.9]), np.ones(3, bool))
    found = predictions(np.array([[0.4, 0.6, 0], [0.2, 0.3, 0.5], [np.nan] * 3]))
    assert sets.names(found) == [["b", "a"], [], []]
