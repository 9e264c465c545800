import numpy as np
import pytest

from tada.scores import drift
from tada.scores.drift import Reference

MIXING = np.random.default_rng(0).normal(size=(40, 60)) / np.arange(1, 41)[:, None]


def images(rng, count):
    """Correlated features of unequal spread, and a dead one."""
    return np.c_[rng.normal(size=(count, 40)) @ MIXING * np.arange(1, 61), np.ones(count)]


@pytest.fixture
def rng():
    return np.random.default_rng(1)


def test_the_summary_agrees_with_the_covariance_matrix(rng):
    reference = Reference.of(own := images(rng, 50), range(50))
    covariance = np.cov(((own - reference.mean) / reference.scale).T, bias=True)
    assert np.trace(covariance) == pytest.approx(1)
    assert reference.dimensions == pytest.approx(1 / np.trace(covariance @ covariance))


def test_chance_alone_rarely_passes_the_limit(rng, monkeypatch):
    monkeypatch.setattr(drift, "NOTICEABLE", 0)
    monkeypatch.setattr(drift, "CHANCE", 0.05)
    alarms = [
        Reference.of(images(rng, 100), range(100)).drift(images(rng, 30), range(30)).found
        for _ in range(1000)
    ]
    assert np.mean(alarms) == pytest.approx(0.05, abs=0.02)


def test_a_large_shift_is_found_and_a_slight_one_never(rng):
    reference = Reference.of(images(rng, 500), range(500))
    step = reference.scale / np.sqrt(61)
    assert reference.drift(images(rng, 100) + 0.7 * step, range(100)).found
    slight = reference.drift(images(rng, 20_000) + 0.2 * step, range(20_000))
    assert slight.shift == pytest.approx(0.2, abs=0.05) and not slight.found


def test_one_patients_many_images_are_no_evidence_of_drift(rng):
    reference, slide = Reference.of(images(rng, 500), range(500)), images(rng, 1).repeat(100, 0)
    assert reference.drift(slide, range(100)).found
    assert not reference.drift(slide, ["one"] * 100).found
