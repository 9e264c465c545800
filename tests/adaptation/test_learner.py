from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from sites import World, accuracy, drawn, federate, recipe

from tada.adaptation.state import NOISY_SUMS
from tada.adaptation.task import initial_state, load_model
from tada.data import synthetic
from tada.data.loading import load_image
from tada.federation.updates import aggregate
from tada.recipe import Losses
from tada.runtime.errors import TadaError

ROUNDS = recipe().rounds


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    return World(tmp_path_factory.mktemp("world"))


@pytest.fixture(scope="module")
def outcomes(world):
    learners, states = zip(*map(world.learner, world.sites), strict=True)
    state = federate(learners, states[0], ROUNDS)
    return [learner.finish(state) for learner in learners]


def test_every_site_gains_and_one_without_labels_learns_the_new_class(world, outcomes):
    for samples, outcome in zip(world.sites, outcomes, strict=True):
        assert accuracy(samples, outcome.after) > accuracy(samples, outcome.before)
    answers = zip(world.sites[2], outcomes[2].after.labels, strict=True)
    assert np.mean([a == s.label for s, a in answers if s.label == "mucus"]) > 0.8


@pytest.mark.parametrize("term", Losses.model_fields)
def test_each_term_reaches_the_weights(world, term):
    base = ["method=ucda", "pseudo_labels.threshold=0", "training.steps=8"]
    base += [f"losses.{name}=0" for name in Losses.model_fields]
    needs_a_move = term in ("history", "source")  # Neither pulls on weights that have not moved.
    base += ["losses.supervised=1"] * needs_a_move
    without, state = world.learner(world.sites[0], *base)
    state = federate([world.learner(world.sites[0], "method=ucda")[0]], state, 1)
    deltas = world.learner(world.sites[0], *base, f"losses.{term}=1")[0].train(state, 4).deltas
    plain = without.train(state, 4).deltas
    assert needs_a_move or not plain["adapter/up"].any()
    assert np.abs(deltas["adapter/up"] - plain["adapter/up"]).max() > 1e-5
    if term in ("supervised", "pseudo_label", "entropy", "diversity", "cross_class", "history"):
        assert np.abs(deltas["class/weight"] - plain["class/weight"]).max() > 1e-5


def test_backpack_and_the_closed_form_take_the_same_steps(world):
    def update(path):
        learner, state = world.learner(world.sites[2], "method=tada", "training.steps=3", path)
        return learner.train(state, 2).deltas["adapter/shift"]

    closed, general = (update(f"training.gradients={g}") for g in ("closed-form", "backpack"))
    assert closed.any()
    np.testing.assert_allclose(closed, general, atol=2e-5)


@pytest.mark.parametrize("backbone", ["test_resnet", "test_vit"])
@pytest.mark.parametrize("depth", [1, "all"])
def test_tada_alone_trains_just_the_chosen_blocks(world, backbone, depth):
    package = world.prepare(f"model.backbone={backbone}")
    settings = "method=tada", "losses.supervised=0", "training.steps=2", f"training.depth={depth}"
    learner, state = world.learner(world.sites[2], *settings, package=package)
    deltas = learner.train(state, 2).deltas
    moved = {name.removeprefix("backbone/") for name in deltas if deltas[name].any()}
    blocks = package.info.blocks
    assert moved & set(blocks[-1])
    assert bool(moved & set(blocks[0])) == (depth == "all")
    assert not any("running" in name for name in state.arrays)


def test_a_deeply_tuned_model_is_saved_whole_and_ignores_its_batch(world, tmp_path):
    package = world.prepare("model.backbone=test_resnet")
    (tmp_path / f"{package.digest}.safetensors").write_bytes(
        (world.folder / "package").read_bytes()
    )
    settings = (
        "training={depth: all, steps: 2, backbone_learning_rate: 0.01}",
        "rounds=4",
        "guard=false",
    )
    outcome = world.learner(world.sites[0], *settings, package=package)[0].finish(None)
    outcome.model.save(tmp_path / "model")
    model = load_model(tmp_path / "model", tmp_path)
    assert model.network.tuned(model.weights) is not model.network.backbone
    singly = [model.predict([load_image(s)]).probabilities[0] for s in world.sites[0][:5]]
    np.testing.assert_allclose(singly, outcome.after.probabilities[:5], atol=1e-3)


def test_test_rows_have_no_influence(world):
    train = [sample for sample in world.sites[0] if sample.split == "train"]
    others = [replace(s, label="secret") for s in world.sites[1] if s.split == "test"]
    one, other = (world.learner(train + extra)[0].finish(None).model for extra in ([], others))
    assert one.calibration == other.calibration
    assert all(one.weights[name].equal(other.weights[name]) for name in one.weights)


def test_withheld_labels_change_no_update_and_still_train_the_site(world):
    unlabelled = [s for s in world.sites[0] if s.split == "train" and not s.label]
    learner, state = world.learner(world.sites[0], labels=(), withheld=["Mucus"])
    bare = world.learner(unlabelled, labels=())[0]
    found, expected = (federate([site], state, 3) for site in (learner, bare))
    assert all((found.arrays[name] == expected.arrays[name]).all() for name in state.arrays)
    assert "mucus" in learner.finish(found).after.labels


def test_a_split_class_is_predicted_as_its_parts(world, tmp_path):
    merged = [replace(s, label="other" if s.label != "tumour" else s.label) for s in world.source]
    package = world.prepare("taxonomy={other: [fat, stroma]}", source=merged)
    samples = drawn(tmp_path, {"fat": 30, "stroma": 30, "tumour": 30}, shots=5)
    outcome = world.learner(samples, package=package, labels=())[0].finish(None)
    assert outcome.after.classes == ("fat", "stroma", "tumour")
    assert accuracy(samples, outcome.after) > 0.9 > accuracy(samples, outcome.before)


def test_parts_that_nobody_labelled_are_flagged_and_not_guessed(world, tmp_path):
    package = world.prepare("taxonomy={tumour: [low, high]}")
    samples = drawn(tmp_path, dict.fromkeys(synthetic.SOURCE_CLASSES, 20), shots=0)
    after = world.learner(samples, package=package, labels=())[0].finish(None).after
    parts = np.isin(after.labels, ["low", "high"])
    assert parts.any() and after.review[parts].all() and after.confidence[parts].max() <= 0.5


def test_source_classes_that_no_site_has_swallow_nothing(world, tmp_path):
    samples = drawn(tmp_path, {"fat": 90, "mucus": 90}, shots=20, name=lambda label: f"new {label}")
    learner, _ = world.learner(samples, labels=["new fat", "new mucus"])
    assert set(learner.finish(None).after.labels) == {"new fat", "new mucus"}


def test_an_absent_class_is_never_predicted(world):
    assert "fat" in world.learner(world.sites[2])[0].finish(None).after.labels
    assert "fat" not in world.learner(world.sites[2], absent=["Fat"])[0].finish(None).after.labels


@pytest.mark.parametrize("rows", [1, 2, 3, 12])
@pytest.mark.parametrize("method", ["auto", "ucda", "tada", "shot", "probe"])
def test_a_tiny_site_gives_finite_answers(world, rows, method):
    train = sorted((s for s in world.sites[0] if s.split == "train"), key=lambda s: not s.label)
    learner, state = world.learner(train[9 : 9 + rows], f"method={method}", "training.steps=2")
    after = learner.finish(federate([learner], state, 4)).after
    np.testing.assert_allclose(after.probabilities.sum(1), 1, atol=1e-5)


def test_broken_images_are_named_and_a_site_of_only_test_rows_is_refused(world, tmp_path, capfd):
    (tmp_path / "broken.png").write_bytes(b"not an image")
    first = world.sites[2][0]
    bad = [replace(first, path=tmp_path / n, place=f"row of {n}") for n in ("broken.png", "no.png")]
    learner, _ = world.learner(bad + world.sites[2])
    assert list(learner.unreadable) == [0, 1]
    assert "row of broken.png" in capfd.readouterr().err
    after = learner.finish(None).after
    assert after.labels[:2] == ["", ""] and all(after.labels[2:]) and after.review[:2].all()
    with pytest.raises(TadaError, match="no readable training image"):
        world.learner([replace(first, split="test")])


def test_another_modality_is_flagged_and_not_confident(world, outcomes):
    rng = np.random.default_rng(0)
    scans = [Image.fromarray(rng.integers(0, 60, (64, 64), np.uint8)) for _ in range(5)]
    found = outcomes[0].model.predict(scans)
    assert found.review.all() and found.unfamiliar.all() and found.confidence.max() < 0.5
    assert outcomes[0].after.unfamiliar.mean() < 0.1


def test_a_patients_private_term_is_short_and_needs_no_other_patient(world):
    learner, state = world.learner(world.sites[0])
    terms = [term[NOISY_SUMS] for term in learner.patient_summands(state)]
    assert all(0 < np.linalg.norm(term) <= 1 for term in terms)
    patient = next(s.patient for s in world.sites[0] if s.label and s.split == "train")
    lone, _ = world.learner([s for s in world.sites[0] if s.patient == patient])
    np.testing.assert_allclose(next(lone.patient_summands(state))[NOISY_SUMS], terms[0], atol=1e-6)


def test_class_sums_alone_teach_the_new_class_to_a_site_without_labels(world):
    learners, states = zip(*map(world.learner, world.sites), strict=True)
    state = initial_state(world.package, states[0].classes, recipe(), noisy=True)
    total = sum(t[NOISY_SUMS] for learner in learners for t in learner.patient_summands(state))
    for _ in range(ROUNDS):
        state = aggregate(state, {NOISY_SUMS: total})
    with torch.no_grad():
        assert "mucus" in learners[2].finish(state).after.labels
