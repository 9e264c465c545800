"""TADA's stand-in for the source's loss, and its offset, on the synthetic world."""

import pytest
import torch.nn.functional as F
from sites import World

from tada.adaptation.weights import adapt, classify


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    return World(tmp_path_factory.mktemp("world"))


def drift(world, *settings):
    """How far a site without labels moves the logits of the source's own images."""
    learner, _ = world.learner(world.sites[2], "method=tada", "rounds=3", *settings, labels=())
    model = learner.site_model(None)
    features = model.network.embed({}, world.source, world.cache).features
    before = F.linear(features, **model.network.head)
    after = classify(model.weights, adapt(model.weights, features + model.weights["offset"]))
    return float((after.log_softmax(1) - before.log_softmax(1)).square().mean())


def test_the_source_loss_holds_the_answers_on_the_sources_images(world):
    assert drift(world) < drift(world, "losses.source=0") / 2


def test_the_offset_is_in_the_sites_model_and_in_no_update(world):
    learner, state = world.learner(world.sites[0], "method=tada", "training.steps=2")
    assert learner.train(state, 1).deltas.keys() == state.arrays.keys()
    assert "offset" not in state.arrays and learner.site_model(state).weights["offset"].any()
