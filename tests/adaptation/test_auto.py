from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from sites import World, accuracy, drawn, federate, recipe

from tada.adaptation.task import load_model
from tada.data import synthetic
from tada.data.loading import load_image
from tada.encoders.encoder import source_encoder
from tada.runtime.errors import TadaError

RARE, *COMMON = synthetic.SOURCE_CLASSES


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    return World(tmp_path_factory.mktemp("world"))


@pytest.fixture(scope="module")
def skewed(tmp_path_factory):
    """A site with the source's stain, and ten times as many images of one class."""
    counts = {RARE: 8, COMMON[0]: 80} | dict.fromkeys(COMMON[1:], 8)
    return drawn(tmp_path_factory.mktemp("skewed"), counts, shots=0)


@pytest.fixture(scope="module")
def tinted(tmp_path_factory):
    """A site whose images are darker and bluer than any of the source's."""
    counts = dict.fromkeys(synthetic.SOURCE_CLASSES, 30)
    samples = drawn(tmp_path_factory.mktemp("tinted"), counts, shots=0)
    for sample in samples:
        pixels = np.asarray(load_image(sample)) * (0.55, 0.7, 0.9)
        Image.fromarray(pixels.astype(np.uint8)).save(sample.path)
    return samples


def test_another_class_mix_is_not_taken_for_another_laboratory(world, skewed):
    outcome = world.learner(skewed, labels=())[0].finish(None)
    assert accuracy(skewed, outcome.after) >= accuracy(skewed, outcome.before) - 0.04
    assert outcome.after.labels[:8].count(RARE) >= 6


def test_matching_the_moments_is_what_mends_a_shift(world, tinted):
    def score(*overrides):
        learner = world.learner(tinted, "losses.pseudo_label=0", *overrides, labels=())[0]
        return accuracy(tinted, learner.finish(None).after)

    assert score() > score("losses.cross_domain=0")


def test_shared_means_of_unlike_sites_do_no_harm(world, skewed):
    learner, state = world.learner(skewed, labels=())
    alone = learner.finish(None).after
    state.arrays["class/means"][:] = 3 + np.random.default_rng(0).normal(size=(1, 1))
    state.arrays["class/log_size"][:] = np.log(200)
    assert accuracy(skewed, learner.finish(state).after) >= accuracy(skewed, alone) - 0.04


def test_a_class_without_labels_or_images_takes_none_from_the_labelled(world, tmp_path):
    samples = drawn(tmp_path, dict.fromkeys(COMMON, 40), shots=5)
    assert world.learner(samples, labels=())[0].finish(None).after.labels.count(RARE) <= 2


def test_labels_for_one_class_do_not_swallow_the_others(world, tmp_path):
    samples = drawn(tmp_path, dict.fromkeys(synthetic.SOURCE_CLASSES, 30), shots=8)
    some = [
        replace(s, label=None) if s.split == "train" and s.label != RARE else s for s in samples
    ]
    outcome = world.learner(some, labels=())[0].finish(None)
    assert accuracy(some, outcome.after) >= accuracy(some, outcome.before) - 0.04


def test_one_label_for_each_unrelated_class_is_enough(world, tmp_path):
    samples = drawn(tmp_path, {"fat": 20, "mucus": 20}, shots=1, name=lambda label: f"new {label}")
    options = {"labels": ["new fat", "new mucus"], "absent": synthetic.SOURCE_CLASSES}
    assert accuracy(samples, world.learner(samples, **options)[0].finish(None).after) > 0.9


@pytest.mark.parametrize("rounds", [1, 2])
def test_few_rounds_lose_no_source_class(world, rounds):
    learners, states = zip(
        *(world.learner(site, f"rounds={rounds}") for site in world.sites), strict=True
    )
    state = federate(learners, states[0], rounds)
    for learner in learners:
        assert set(learner.finish(state).after.labels) == set(state.classes)


def test_a_shared_head_without_means_still_teaches_its_new_class(world):
    site = world.sites[0]
    taught = world.learner(site)[0].finish(None).model.weights
    unlabelled = [replace(s, label=None) if s.split == "train" else s for s in site]
    learner, state = world.learner(unlabelled)
    assert synthetic.NEW_CLASS not in learner.finish(state).after.labels
    state.arrays.update({name: taught[name].numpy() for name in ("class/weight", "class/bias")})
    state.arrays["class/labelled"][state.classes.index(synthetic.NEW_CLASS)] = 1
    answers = zip(site, learner.finish(state).after.labels, strict=True)
    new = synthetic.NEW_CLASS
    assert all((a == new) == (s.label == new) for s, a in answers if s.split == "test")


def test_half_the_noise_lasts_over_the_rounds_and_all_changes_with_any_image(world):
    def sent(samples, round=1):
        learner, state = world.learner(samples)
        return learner.train(state, round).deltas["class/noise"]

    train = [s for s in world.sites[0] if s.split == "train"]
    np.testing.assert_allclose(sent(train), sent(train[::-1]), rtol=0.02)
    others = (sent(train), sent(train, 2), sent(train[1:]))
    _, next_round, other_images = np.corrcoef([noise.flatten() for noise in others])[0]
    assert abs(next_round - 0.5) < 0.1 and abs(other_images) < 0.2


def test_the_shared_means_hold_as_much_noise_as_they_say(world):
    def state(noise):
        settings = f"method_options.noise={noise}"
        learners, states = zip(*(world.learner(s, settings) for s in world.sites), strict=True)
        return federate(learners, states[0], 1).arrays

    noisy, plain = state(1), state(0)
    found = np.square(noisy["class/means"] - plain["class/means"]).mean()
    assert 0.3 < found / np.square(noisy["class/noise"]).mean() < 3


def test_a_stated_class_mix_moves_the_answers(world):
    site = world.sites[2]

    def probability(share):
        learner = world.learner(site, "losses.pseudo_label=0", labels=(), class_mix={RARE: share})[
            0
        ]
        after = learner.finish(None).after
        return after.probabilities[:, after.classes.index(RARE)].mean()

    assert probability(0.05) < probability(0.8)


def test_ordered_classes_lend_probability_to_their_neighbours(world, skewed):
    def odds(order):
        after = world.learner(skewed, f"ordered={order}", labels=())[0].finish(None).after
        one, other = (after.probabilities[:8, after.classes.index(name)] for name in COMMON[:2])
        return np.log(one / other).mean()

    assert odds([RARE, *COMMON[:2]]) > odds([RARE, *COMMON[1::-1]])


@pytest.fixture(scope="module")
def checkpoint(world):
    """A small ResNet whose BatchNorm has the source's statistics, and a head fitted to it."""
    import timm

    torch.manual_seed(0)
    classes = sorted(synthetic.SOURCE_CLASSES)
    settings = recipe("model.backbone=test_resnet").model
    encoder, _ = source_encoder(settings, None, 0)
    pixels = np.stack([encoder.preprocessing.pixels(load_image(s)) for s in world.source])
    images = encoder.normalise(torch.from_numpy(pixels) / 255)
    labels = torch.tensor([classes.index(s.label) for s in world.source])
    model = timm.create_model("test_resnet", num_classes=len(classes))
    optimiser = torch.optim.Adam(model.parameters(), 3e-3)
    for _ in range(25):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(model(images), labels).backward()
        optimiser.step()
    torch.optim.swa_utils.update_bn([images], model)
    torch.save(model.state_dict(), path := world.folder / "own.pt")
    return f"model={{backbone: test_resnet, size: 32, checkpoint: {path}, classes: {classes}}}"


@pytest.mark.parametrize("source", [..., None], ids=["with images", "without"])
@pytest.mark.parametrize("method", ["auto", "adabn", "tent"])
def test_a_checkpoint_takes_the_sites_statistics(
    world, checkpoint, tinted, method, source, tmp_path
):
    package = world.prepare(checkpoint, source=source)
    site = tinted
    learner, state = world.learner(site, f"method={method}", package=package, labels=())
    outcome = learner.finish(None)
    assert accuracy(site, outcome.after) > accuracy(site, outcome.before)
    assert any("running_mean" in name for name in outcome.model.weights)
    assert not any("running" in name for name in state.arrays)
    (tmp_path / f"{package.digest}.safetensors").write_bytes(
        (world.folder / "package").read_bytes()
    )
    outcome.model.save(tmp_path / "model")
    again = load_model(tmp_path / "model", tmp_path).predict([load_image(site[0])])
    np.testing.assert_allclose(again.probabilities[0], outcome.after.probabilities[0], atol=1e-3)


def test_adabn_says_when_there_is_no_batch_norm(world):
    with pytest.raises(TadaError, match="needs a model with BatchNorm"):
        world.learner(world.sites[2], "method=adabn", labels=())[0].finish(None)
