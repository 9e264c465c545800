"""What a method can rely on: its state, its options, its local weights, and the guard."""

from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pytest
import torch
from plugins import install
from sites import World, federate, recipe

import tada
from tada.adaptation.method import PER_CLASS, Candidate, Method, MethodState, Step
from tada.adaptation.methods.probe import probe
from tada.adaptation.task import load_model
from tada.data.loading import load_image
from tada.federation.messages import Request
from tada.federation.wire import decode, encode
from tada.recipe import METHODS
from tada.runtime.registry import Registry
from tada.runtime.settings import Settings
from tada.tasks.classification.export import write_onnx, write_safetensors
from tada_client.rounds.membership import Membership


@dataclass(frozen=True, kw_only=True)
class Counted(MethodState):
    labels: torch.Tensor = field(metadata=PER_CLASS)


class AdaBN(Method):
    """Takes the site's BatchNorm statistics and mean feature, and shares only its label counts."""

    class Options(Settings):
        momentum: float = 1.0

    def initial_state(self, source):
        head = {k: v for k, v in source.weights.items() if k.startswith("class/")}
        return Counted(weights=head, labelled=source.labelled, labels=0 * head["class/bias"])

    def begin(self, site):
        backbone = site.source.copy_backbone()
        for layer in backbone.modules():
            if isinstance(layer, torch.nn.BatchNorm2d):
                layer.train().momentum = self.options.momentum
        backbone(backbone.normalise(site.pixels(torch.arange(64)) / 255))
        weights = site.source.changes(backbone)
        return site.with_local_weights(weights | {"offset": site.features(weights).mean(0)})

    def step(self, site, state, round):
        labels = site.pool.labels
        return Step(replace(state, labels=labels.sum(0)), labels, site.pool.labelled)

    def candidates(self, site, state, rounds):
        return [Candidate("adabn", replace(state, weights=state.weights | site.local_weights))]


class Backwards(Method):
    federates = False

    def candidates(self, site, state, rounds):
        wrong = state.weights | {"class/weight": -state.weights["class/weight"]}
        first = Candidate("backwards", replace(state, weights=wrong), "It comes first.")
        return [first, Candidate("probe", probe(site), refit=probe)]


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    return World(tmp_path_factory.mktemp("world"))


@pytest.fixture
def installed(monkeypatch):
    find, ours = Registry.__getitem__, {"adabn": AdaBN, "backwards": Backwards}
    monkeypatch.setattr(Registry, "__getitem__", lambda r, name: ours.get(name) or find(r, name))


def test_local_weights_are_never_sent_and_survive_saving_and_export(world, installed, tmp_path):
    package = world.prepare("model.backbone=test_resnet")
    source = {name: array.copy() for name, array in package.arrays.items()}
    learner, state = world.learner(world.sites[0], "method=adabn", package=package)
    assert set(state.arrays) == {"class/weight", "class/bias", "class/labelled", "class/labels"}
    state = federate([learner], state, 1)
    assert state.arrays["class/labels"].tolist() == [0, 0, 0, 10]
    outcome = learner.finish(state)
    assert all(np.array_equal(source[name], package.arrays[name]) for name in source)
    assert {"offset", "backbone/bn1.running_mean"} <= outcome.model.weights.keys()
    assert learner.predict(state).labels == outcome.after.labels != outcome.before.labels

    outcome.model.save(tmp_path / "model")
    package.write(tmp_path / f"{package.digest}.safetensors", package.info, package.arrays)
    write_safetensors(outcome.model, tmp_path / "export.safetensors")
    images = [load_image(sample) for sample in world.sites[0][::20]]
    exported = tada.load_model(tmp_path / "export.safetensors")
    for model in (exported, load_model(tmp_path / "model", tmp_path)):
        found = model.predict(images).probabilities
        np.testing.assert_allclose(found, outcome.after.probabilities[::20], atol=1e-3)
    pixels = np.stack([package.preprocessing.pixels(image) for image in images])
    assert write_onnx(outcome.model, tmp_path / "model.onnx", pixels) < 1e-3


def test_the_guard_keeps_the_first_candidate_unless_labels_overrule_it(world, installed):
    labelled = [replace(s, split="train") for s in world.sites[0] if s.split == "test"]

    def decision(samples, *overrides):
        return world.learner(samples, "method=backwards", *overrides)[0].site_model(None).decision

    overruled = decision(labelled)
    assert overruled.chosen == "probe"
    assert overruled.scores["probe"] > overruled.scores["backwards"] + 50
    assert decision(labelled, "guard=false").chosen == "backwards"
    assert "needs 6 labels" in decision(labelled[::8]).reason
    assert decision([replace(s, patient="one") for s in labelled]).chosen == "backwards"


def test_a_methods_options_are_checked_with_the_config(installed):
    assert AdaBN(recipe("method=adabn", "method_options.momentum=0.5")).options.momentum == 0.5
    with pytest.raises(tada.TadaError, match='Did you mean "momentum"'):
        recipe("method=adabn", "method_options.momentun=0.5")


def test_a_site_that_lacks_the_plans_method_is_told_which():
    plan = Membership.load(Path(__file__).parents[1] / "released/classification/site").plan
    sent = encode(plan).replace(b'"method":"auto"', b'"method":"theirs"')
    with pytest.raises(tada.TadaError, match='No method "theirs" is installed on this machine'):
        decode(sent, Request, "The coordinator")


def test_a_method_that_is_missing_or_broken_is_named(monkeypatch, tmp_path):
    with pytest.raises(tada.TadaError, match=r'No method "ucdaa" .* Did you mean "ucda"'):
        recipe("method=ucdaa")
    lines = "mine = broken:Mine\nprobe = broken:Probe"
    install(monkeypatch, tmp_path, "broken", "import not_installed", {"tada.methods": lines})
    with pytest.raises(tada.TadaError, match='"mine" cannot be loaded from broken:Mine'):
        recipe("method=mine")
    assert METHODS["probe"].__module__.startswith("tada.")
