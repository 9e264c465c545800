"""A site too large for memory, imitated by lowering the limits."""

import random
import weakref
from dataclasses import replace

import numpy as np
import pytest
from sites import World, accuracy, federate

from tada.adaptation import features, sampling
from tada.adaptation.state import NOISY_SUMS
from tada.encoders import cache, embedding
from tada.scores.predictions import Predictions
from tada.tasks.classification.model import Classifier


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    return World(tmp_path_factory.mktemp("world"))


def stream(monkeypatch, pool=None):
    monkeypatch.setattr(features, "HELD_IMAGES", 0)
    monkeypatch.setattr(embedding, "CHUNK_IMAGES", 37)
    if pool:
        monkeypatch.setattr(sampling, "POOL_IMAGES", pool)


@pytest.mark.parametrize("depth", ["head", 1])
def test_streaming_changes_no_prediction(world, monkeypatch, tmp_path, depth):
    samples = list(world.sites[0])
    (tmp_path / "damaged.png").write_text("no image")
    samples[40] = replace(samples[40], path=tmp_path / "damaged.png")
    samples[80] = replace(samples[80], path=tmp_path / "missing.png")
    settings = f"training.depth={depth}", "training.steps=1", "rounds=2", "guard=false"
    held = world.learner(samples, *settings)[0].finish(None)
    stream(monkeypatch)
    learner, _ = world.learner(samples, *settings)
    streamed = learner.finish(None)
    assert list(learner.unreadable) == [40, 80]
    assert streamed.after.labels[40] == streamed.after.labels[80] == ""
    for stage in ("before", "after"):
        found, expected = (getattr(o, stage).probabilities for o in (streamed, held))
        np.testing.assert_allclose(found, expected, atol=1e-4)
    np.testing.assert_allclose(streamed.shown.after, held.shown.after, atol=1e-3)


def test_sampled_sites_still_teach_a_new_class(world, monkeypatch):
    stream(monkeypatch, pool=90)
    learners, states = zip(*map(world.learner, world.sites), strict=True)
    state = federate(learners, states[0], 7)
    assert learners[2].train(state, 7).weight == 90
    samples, outcome = world.sites[2], learners[2].finish(state)
    assert accuracy(samples, outcome.after) > accuracy(samples, outcome.before)
    answers = zip(samples, outcome.after.labels, strict=True)
    assert np.mean([a == s.label for s, a in answers if s.label == "mucus"]) > 0.8


def test_a_sampled_sites_update_depends_on_neither_order_nor_withheld_images(world, monkeypatch):
    stream(monkeypatch, pool=60)
    samples = world.sites[0]
    learner, state = world.learner(samples)
    expected = learner.train(state, 1).summands()
    secret = [replace(sample, label="secret") for sample in world.sites[1][:50]]
    others = random.Random(0).sample(samples + secret, len(samples) + len(secret))
    np.testing.assert_equal(world.learner(others)[0].train(state, 1).summands(), expected)


def test_private_sums_take_every_patient(world, monkeypatch):
    def sums():
        learner, state = world.learner(world.source)
        return np.stack([summand[NOISY_SUMS] for summand in learner.patient_summands(state)])

    expected = sums()
    stream(monkeypatch, pool=20)
    np.testing.assert_array_equal(sums(), expected)
    assert len(expected) == len({sample.patient for sample in world.source})


def test_clearing_the_cache_between_rounds_only_costs_time(world, monkeypatch):
    stream(monkeypatch)
    learner, state = world.learner(world.sites[0])
    expected = learner.predict(state).probabilities
    assert cache.clear(world.cache)
    np.testing.assert_allclose(learner.predict(state).probabilities, expected, atol=1e-4)


def test_predictions_of_earlier_chunks_are_not_kept_apart():
    """Kept until the end, they fragment the heap by a chunk of features each."""
    made = []

    def parts():
        for number in range(10):
            assert sum(array() is not None for array in made) <= 2
            probabilities, flags = np.full((3, 2), number, np.float32), np.full(3, number % 2, bool)
            made.append(weakref.ref(probabilities))
            yield Predictions(("a", "b"), probabilities, probabilities[:, 0] / 2, flags, ~flags)

    joined = Predictions.joined(parts())
    np.testing.assert_array_equal(joined.probabilities, np.arange(10).repeat(6).reshape(30, 2))
    np.testing.assert_array_equal(joined.review, np.arange(10).repeat(3) % 2)


def test_features_for_labelling_are_read_when_asked_for(world, monkeypatch):
    model, rows = Classifier.source_only(world.package), np.array([90, 3, 41])
    expected = model.examine(world.sites[0], world.cache)[0][rows]
    stream(monkeypatch)
    np.testing.assert_array_equal(model.examine(world.sites[0], world.cache)[0][rows], expected)
