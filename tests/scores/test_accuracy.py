"""The interval of an accuracy, against SciPy's exact one and against a known truth."""

import numpy as np
import pytest
from scipy.stats import binomtest

from tada.scores.accuracy import accuracy_interval
from tada.scores.metrics import Answers


def interval(right, patients):
    patients = np.unique(patients, return_inverse=True)[1]
    guesses = np.eye(2)[np.asarray(right, int)]
    return accuracy_interval(Answers(("a", "b"), np.ones(len(right), int), guesses, patients))


@pytest.mark.parametrize(("right", "images"), [(0, 5), (20, 20), (45, 50), (90, 100), (360, 400)])
def test_independent_images_get_the_exact_binomial_interval(right, images):
    exact = 100 * np.array(binomtest(right, images).proportion_ci())
    assert interval(np.arange(images) < right, range(images)) == pytest.approx(exact, abs=0.006)


def test_without_an_error_a_patients_images_count_as_one():
    assert interval([1] * 60, np.arange(60) // 10) == interval([1] * 6, range(6))
    assert interval([1] * 40, np.arange(40) // 10) is None


@pytest.mark.parametrize(("patients", "accuracy"), [(5, 0.9), (10, 0.7), (25, 0.97), (60, 0.85)])
def test_it_covers_the_truth_where_patients_differ(patients, accuracy):
    rng, covered = np.random.default_rng(0), []
    for _ in range(400):
        own = rng.beta(3 * accuracy, 3 * (1 - accuracy), patients)
        whose = np.r_[:patients, rng.choice(patients, 100, p=rng.dirichlet([2] * patients))]
        low, high = interval(rng.random(len(whose)) < own[whose], whose)
        covered.append(low <= 100 * accuracy <= high)
    print("coverage", np.mean(covered))
    assert np.mean(covered) >= 0.93
