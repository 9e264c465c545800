"""TADA's stand-in for the source's loss, on the synthetic world."""

import torch.nn.functional as F
from sites import World

from tada.adaptation.weights import adapt, classify


def drift(world, *settings):
    """How far a site without labels moves the logits of the source's own images."""
    learner, _ = world.learner(world.sites[2], "method=tada", "rounds=3", *settings, labels=())
    model = learner.site_model(None)
    features = model.network.embed({}, world.source, world.cache).features
    before = F.linear(features, **model.network.head)
    after = classify(model.weights, adapt(model.weights, features))
    return float((after.log_softmax(1) - before.log_softmax(1)).square().mean())


def test_the_source_loss_holds_the_answers_on_the_sources_images(tmp_path):
    world = World(tmp_path)
    assert drift(world) < drift(world, "losses.source=0") / 2
