"""The population attacker against statistics of synthetic features, whose leak is known."""

import numpy as np
import pytest
from scipy.stats import norm
from sklearn.metrics import roc_auc_score

from tada_sim.audit.arrays import as_vectors
from tada_sim.audit.population import FOLDS, Population
from tada_sim.audit.scoring import score
from tada_sim.audit.signals import Trial

WIDTH, CLASSES, MEMBERS, OTHERS = 120, 3, 240, 1500
rng = np.random.default_rng(0)
MIXING = np.linalg.qr(rng.normal(size=(WIDTH, WIDTH)))[0] * np.geomspace(3, 0.3, WIDTH)
CENTRES = 0.2 * rng.normal(size=(CLASSES, WIDTH)) + 1


def draw(count, seed):
    labels = np.eye(CLASSES)[np.arange(count) % CLASSES]
    noise = np.random.default_rng(seed).normal(size=(count, WIDTH))
    return labels @ CENTRES + noise @ MIXING.T, labels


def class_sums(features, labels):
    return np.c_[labels.T @ features, labels.sum(axis=0)]


def ridge_head(features, labels):
    centred = features - features.mean(axis=0)
    return np.linalg.solve(centred.T @ centred + 100 * np.eye(WIDTH), centred.T @ labels)


def covariance(features, labels):
    return np.cov(features.T)


def principal_axes(features, labels):
    return np.linalg.eigh(np.cov(features.T))[1][:, -20:]


def attack(traces_of, standardise=False, seed=1):
    features, labels = draw(MEMBERS + OTHERS, seed)
    member, rows = np.arange(len(features)) < MEMBERS, np.arange(2 * MEMBERS)
    if standardise:
        features = (features - features[member].mean(axis=0)) / features[member].std(axis=0)
    population = Population(
        features, labels, groups=labels.argmax(axis=1), patients=range(len(member)), member=member
    )
    traces = traces_of(population, rows)
    signals = {("population", k): (v - v.mean()) / v.std() for k, v in traces.items()}
    return score([Trial(signals, member[rows], [str(row) for row in rows])])["auc"]


def against(array, seed=1):
    arrays = as_vectors({"any name": array}, width=WIDTH, classes=CLASSES)
    return attack(lambda population, rows: population.traces(rows, arrays), seed=seed)


def members():
    return (array[:MEMBERS] for array in draw(MEMBERS + OTHERS, seed=1))


def best_possible(images):
    """The likelihood ratio test's AUC on a mean, less the noise of the reference's own mean."""
    reference = images * OTHERS / MEMBERS * (1 - 1 / FOLDS)
    return norm.cdf(np.sqrt(WIDTH / images / (1 + images / reference) / 2))


def test_the_attack_on_a_standardisation_comes_close_to_the_best_test_of_a_mean():
    assert attack(Population.moments, standardise=True) > best_possible(MEMBERS) - 0.03


def test_the_attack_on_a_head_comes_close_to_one_that_knows_how_it_was_fitted():
    features, labels = draw(MEMBERS + OTHERS, seed=1)
    head, (reference, known) = (
        ridge_head(*members()),
        (a[2 * MEMBERS :] for a in (features, labels)),
    )
    shadows = zip(np.array_split(reference, 5), np.array_split(known, 5), strict=True)
    usual = np.mean([ridge_head(*shadow) for shadow in shadows], axis=0)
    images = features[: 2 * MEMBERS] - reference.mean(axis=0)
    errors = labels[: 2 * MEMBERS] - 1 / CLASSES - images @ usual
    beliefs = (errors * (images @ (head - usual))).sum(axis=1)
    tailored = roc_auc_score(np.arange(2 * MEMBERS) < MEMBERS, beliefs)
    assert 0.65 < tailored < against(head) + 0.02


def test_the_attack_on_class_sums_comes_close_to_the_best_test():
    found = against(class_sums(*members()))
    assert found == pytest.approx(best_possible(MEMBERS / CLASSES), abs=0.04)


@pytest.mark.parametrize(("statistic", "least"), [(covariance, 0.95), (principal_axes, 0.85)])
def test_the_attack_needs_no_word_on_what_an_array_is(statistic, least):
    assert against(statistic(*members())) > least


@pytest.mark.parametrize("statistic", [class_sums, ridge_head, principal_axes])
def test_a_statistic_of_other_images_shows_nobody(statistic):
    """One AUC on 480 candidates has a standard error of 0.026, and a mean of five of 0.012."""
    found = [against(statistic(*draw(MEMBERS, seed=0)), seed) for seed in range(1, 6)]
    assert np.mean(found) < 0.54


def test_arrays_are_read_by_their_shapes():
    shapes = {"mean": (10,), "basis": (10, 4), "gradients": (2, 30), "inside": (3, 4), "bias": (3,)}
    arrays = {name: np.ones(shape) for name, shape in shapes.items()} | {"idle": np.zeros(10)}
    found = {name: v.shape for name, v in as_vectors(arrays, width=10, classes=3).items()}
    assert found == {
        "mean": (1, 1, 10),
        "basis": (4, 1, 10),
        "gradients": (2, 3, 10),
        "inside": (1, 3, 10),
    }
