"""The package and the site's learner for nuclei, with a tiny network on synthetic fields."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from sites import federate

from tada import TadaError
from tada.adaptation.learner import Learner
from tada.adaptation.task import initial_state, load_model
from tada.data import read_samples
from tada.nuclei import synthetic
from tada.recipe import Recipe
from tada.runtime.settings import validate
from tada.tasks.nuclei import methods, stain
from tada.tasks.nuclei.fields import load_pixels
from tada.tasks.nuclei.model import NucleiModel, frozen_network
from tada.tasks.nuclei.network import Body
from tada.tasks.nuclei.training_rows import TrainingRows
from tada.tasks.preparing import prepare
from tada_sim.folders import source_samples
from tada_sim.scenario import load_scenario

QUICK = ("nuclei.source_steps=60", "training={steps: 3, batch_size: 32}")


class World:
    """Two sites that annotate a few nuclei, and a third that annotates none."""

    def __init__(self, folder):
        self.folder = folder
        self.file = synthetic.write_scenario(folder, small=True, train=10, test=3, size=64)
        self.package = self.prepare()
        known, scale = self.package.taxonomy.known, self.package.preprocessing.scale
        sites = self.recipe().sites
        self.sites = [read_samples(s, known=known, scale=scale, masks=True) for s in sites]

    def recipe(self, *overrides):
        return load_scenario(self.file, overrides=[*QUICK, *overrides])

    def prepare(self, *overrides, change=lambda samples: samples):
        recipe = self.recipe(*overrides)
        return prepare(change(source_samples(recipe)), recipe, self.folder / "p", cache=self.folder)

    def learner(self, samples, *overrides, package=None, classes=synthetic.CLASSES, **options):
        package, recipe = package or self.package, self.recipe(*overrides)
        learner = Learner(package, samples, recipe, classes, **options)
        return learner, initial_state(package, classes, recipe)


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    return World(tmp_path_factory.mktemp("nuclei"))


def second_update(world, samples, *overrides, **options):
    learner, state = world.learner(samples, *overrides, **options)
    return learner.train(federate([learner], state, 1), 2)


def claiming(samples, complete):
    return [replace(s, masks=s.masks._replace(complete=complete)) for s in samples]


def same(one, other):
    return all(np.array_equal(delta, other.deltas[name]) for name, delta in one.deltas.items())


def test_both_heads_have_statistics_under_the_floor_and_the_rank_limit(world):
    for head in ("", "foreground/"):
        assert len(world.package.part(f"{head}source")["basis"]) == 1
        assert world.package.part(f"{head}laplace")["feature_basis"].shape[1] == 1
    few = world.prepare("nuclei.source_steps=1", change=lambda samples: samples[:19])
    assert not [name for name in few.arrays if "laplace" in name or "basis" in name]
    assert "too few patients" in few.notes[-1]
    assert second_update(world, world.sites[0], package=few).deltas["class/weight"].any()


def test_there_is_no_nucleus_where_an_image_is_black(world):
    model = NucleiModel.source_only(world.package, "cpu")
    black = np.zeros((64, 128, 3), np.uint8)
    assert model.segment(black).count == 0
    field = load_pixels(world.sites[0][0], world.package.preprocessing.scale)
    instances = model.segment(np.hstack([field, black])).instances
    assert instances[:, :64].any() and not instances[:, 64:].any()


def test_a_source_needs_annotations_with_background(world):
    with pytest.raises(TadaError, match="no annotated training image"):
        world.prepare(change=lambda samples: [replace(s, masks=None) for s in samples])
    with pytest.raises(TadaError, match="background"):
        world.prepare(change=lambda samples: claiming(samples, False))


def test_an_update_repeats_and_ignores_the_test_rows(world):
    train = [sample for sample in world.sites[0] if sample.split == "train"]
    assert same(second_update(world, world.sites[0]), second_update(world, train))


@pytest.mark.parametrize(
    "change",
    [
        *(f"losses.{term}=0" for term in ("dice", "pseudo_label", "cross_domain", "cross_class")),
        *("pseudo_labels.laplace=false", "nuclei.match_stain=false"),
    ],
)
def test_each_part_of_the_method_matters(world, change):
    samples = world.sites[0][:4]
    assert not same(second_update(world, samples), second_update(world, samples, change))


def test_backpack_agrees_with_the_closed_form(world):
    one, other = (
        second_update(world, world.sites[0][:4], f"training.gradients={way}").deltas
        for way in ("backpack", "closed-form")
    )
    assert one["foreground/adapter/up"].any()
    assert all(np.allclose(one[name], other[name], atol=2e-5) for name in one)


def test_unannotated_pixels_are_unknown_and_not_background(world):
    def survey(complete):
        samples = claiming(world.sites[0][:4], complete)
        return TrainingRows(frozen_network(world.package, "auto"), samples, world.recipe())

    partial, complete = survey(False), survey(True)
    assert set(partial.ground.labels) == {None, "nucleus"} and None in partial.nuclei.labels
    assert set(complete.ground.labels) == {"background", "nucleus"}
    assert None not in complete.nuclei.labels


def test_images_of_a_withheld_class_have_no_part_in_an_update(world):
    public = [s.without({"spindle"}) for s in world.sites[0][:5]]
    secret = [sample for sample in world.sites[0][5:10] if "spindle" in sample.labels]
    hidden = second_update(world, public + secret, withheld=["spindle"])
    assert secret and same(hidden, second_update(world, public))
    assert hidden.patients == 5 and hidden.evidence[2] == 0
    learner, state = world.learner(public + secret, withheld=["spindle"])
    assert learner.site_model(state).weights["possible"].all()


def test_each_annotated_nucleus_is_evidence_once(world):
    learner, state = world.learner(world.sites[0][:3])
    update = learner.train(state, 1)
    annotated = [sum(name in s.labels for s in world.sites[0][:3]) for name in synthetic.CLASSES]
    assert update.evidence.tolist() == update.class_patients.tolist() == annotated


def test_a_class_that_is_no_part_of_a_source_class_is_learnt(world):
    info = world.package.info
    taxonomy = info.taxonomy.model_copy(update={"parts": {"non-epithelial": ("spindle",)}})
    package = replace(world.package, info=info.model_copy(update={"taxonomy": taxonomy}), digest="")
    classes = taxonomy.classes(synthetic.CLASSES)
    learner, _ = world.learner(world.sites[0], package=package, classes=classes)
    found = learner.examine(learner.site_model(None)).matches.confusion()
    assert classes[2] == "inflammatory" and found[2, 2] >= max(found[2, :2].sum(), 1)
    assert found[1, 1] > found[1, 2]


@pytest.mark.parametrize("method", ["auto", "tada", "ucda", "probe", "sup-only"])
def test_each_method_beats_the_source(world, method):
    learner, _ = world.learner(world.sites[0], f"method={method}", "training.steps=10")
    outcome = learner.finish(None)
    assert outcome.after.matches.scores()["mf1"] > outcome.before.matches.scores()["mf1"] + 5


def test_a_faded_site_finds_its_nuclei_again_and_is_told_why(world, tmp_path):
    faded = []
    for sample in world.sites[0]:
        pixels = stain.scaled(np.array(Image.open(sample.path)), np.array([0.45, 1]))
        Image.fromarray(pixels).save(path := tmp_path / sample.path.name)
        faded.append(replace(sample, path=path))
    matched, unmatched = (
        world.learner(faded, f"nuclei.match_stain={on}")[0].finish(None) for on in (True, False)
    )
    quality = [outcome.after.matches.scores()["binary_pq"] for outcome in (matched, unmatched)]
    assert quality[0] > quality[1] + 10
    assert "haematoxylin" in matched.decision.reason
    assert "haematoxylin" not in unmatched.decision.reason


def test_the_guard_undoes_a_collapse_and_a_drift(world):
    learner, state = world.learner(world.sites[0])
    state = federate([learner], state, 1)

    def kept(name, change):
        return learner.site_model(
            replace(state, arrays=state.arrays | {name: state.arrays[name] + np.float32(change)})
        )

    collapsed = kept("class/bias", [0, 100, 0])
    assert collapsed.decision.chosen == "labels-only" and "collapsed" in collapsed.decision.reason
    assert np.allclose(collapsed.weights["class/bias"], state.arrays["class/bias"], atol=1e-5)
    drifted = kept("foreground/class/bias", [0, 100])
    assert drifted.decision.chosen == "adapted" and "drifted" in drifted.decision.reason
    assert np.array_equal(
        drifted.weights["foreground/class/bias"], state.arrays["foreground/class/bias"]
    )


def test_held_out_nuclei_overrule_harmful_steps(world, monkeypatch):
    learner, _ = world.learner(world.sites[0], "rounds=1")
    swapped = torch.tensor([0, 2, 1])
    monkeypatch.setattr(methods, "COLLAPSED_BELOW", 0)
    monkeypatch.setattr(
        methods.NucleiSite,
        "descend",
        lambda self, weights, *_: weights | {"class/weight": weights["class/weight"][swapped]},
    )
    decision = learner.site_model(None).decision
    assert decision.chosen == "labels-only"
    assert decision.scores["labels-only"] > decision.scores["adapted"] + 30


def test_a_saved_model_finds_the_same_nuclei_and_no_absent_class(world, tmp_path):
    learner, _ = world.learner(world.sites[0], "guard=false")
    model = learner.site_model(None)
    model.save(tmp_path / "model")
    with pytest.raises(TadaError, match="which is missing"):
        load_model(tmp_path / "model", tmp_path)
    model.package.write(
        tmp_path / f"{model.package.digest}.safetensors", model.package.info, model.package.arrays
    )
    loaded = load_model(tmp_path / "model", tmp_path)
    pixels = load_pixels(world.sites[0][-1], model.preprocessing.scale)
    one, other = model.segment(pixels), loaded.segment(pixels)
    assert one.count and one.labels == other.labels and (one.instances == other.instances).all()
    assert model.segment(pixels[:1, :3]).count == 0
    lacking, _ = world.learner(world.sites[2], "guard=false", absent=["epithelial"])
    assert "epithelial" not in lacking.site_model(None).segment(pixels).labels


def test_unreadable_images_are_listed(world):
    broken = [replace(s, path=world.file) for s in (world.sites[2][0], world.sites[2][-1])]
    learner, _ = world.learner([*broken, *world.sites[2][1:3]])
    assert learner.finish(None).after.seen.tolist() == [False, False, True, True]
    assert set(learner.unreadable) == {0, 1}
    with pytest.raises(TadaError, match="no readable training image"):
        world.learner(broken)


def test_a_test_image_with_a_faulty_mask_is_listed_at_once(world, capsys):
    world.learner([world.sites[2][0], replace(world.sites[2][-1], masks=None, problem="too small")])
    assert "too small" in capsys.readouterr().err


def test_a_site_in_which_no_nucleus_is_found_is_told_so(world, tmp_path):
    Image.new("RGB", (3, 3)).save(tmp_path / "a.png")
    with pytest.raises(TadaError, match="finds no nucleus"):
        world.learner([replace(world.sites[2][0], path=tmp_path / "a.png")])


def test_differential_privacy_and_another_task_are_refused(world):
    learner, state = world.learner(world.sites[0][:1])
    with pytest.raises(TadaError, match="not available for nuclei"):
        learner.patient_summands(state)
    with pytest.raises(TadaError, match="prepared for nuclei"):
        Learner(world.package, world.sites[0], Recipe(), synthetic.CLASSES)


@pytest.mark.parametrize("key", ["method=shot", "training.depth=all", "package.epsilon=1"])
def test_settings_that_nuclei_lack_are_refused(key):
    with pytest.raises(TadaError, match=r"not available with `task: nuclei`|not among"):
        validate(Recipe, {"task": "nuclei"}, [key], place="test")


def test_the_papers_set_up_builds():
    paper = load_scenario(Path(__file__).parents[3] / "configs/papers/tada-table1-nuclei.yaml")
    nuclei = paper.task_options
    body = Body(paper.model.backbone, nuclei.stages, nuclei.width, pretrained=False)
    encoded, decoded = body.eval()(torch.rand(1, 3, 64, 64))
    assert encoded[-1].shape == (1, 2048, 2, 2) and decoded[0].shape == (1, 64, 32, 32)
