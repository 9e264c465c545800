"""Synthetic slides as imported features, in which one tile in twenty shows the class."""

import csv
import json
from dataclasses import replace

import h5py
import numpy as np
import pytest
import yaml
from conftest import TINY
from sample_files import write_pictures, write_slide
from typer.testing import CliRunner

import tada
from tada.adaptation.learner import Learner
from tada.adaptation.state import NOISY_SUMS, NoisySums
from tada.adaptation.task import initial_state, task_for
from tada.data import DataSettings, Scale, synthetic
from tada.package.file import Package
from tada.recipe import Recipe
from tada.tasks.bags.model import BagModel
from tada.tasks.bags.tiles import Tiles
from tada_client.cli import app
from tada_client.site.models import SharedModel
from tada_sim.audit.run import audit
from tada_sim.deal import write_table
from tada_sim.run import simulate
from tada_sim.scenario import load_scenario

CLASSES = "normal", "tumour", "mucinous"
TILES, SHOWING, WIDTH = 100, 5, 32


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("bags"), np.random.default_rng(0)
    means = 1.5 * rng.normal(size=(3, WIDTH))
    for party in ("source", "a", "b", "c"):
        shift, rows = rng.normal(size=WIDTH) * (party != "source"), ["path,label,patient,split"]
        for slide in range(45):
            kind = slide % (2 if party == "source" else 3)
            features = means[0] + shift + rng.normal(size=(TILES, WIDTH))
            features[:SHOWING] += means[kind] - means[0]
            with h5py.File(folder / f"{party}{slide}.h5", "w") as file:
                file["features"] = features
                file["coords"] = 256 * np.stack(np.divmod(np.arange(TILES), 10), 1)
            split = "test" if slide >= 30 and party != "source" else "train"
            label = CLASSES[kind] * (party != "c" or split == "test")
            rows.append(f"{party}{slide}.h5,{label},{party}{slide},{split}")
        (folder / f"{party}.csv").write_text("\n".join(rows))
    sites = [{"name": name, "data": f"{name}.csv", "classes": ["mucinous"]} for name in "abc"]
    scenario = {"task": "bags", "source": {"data": "source.csv"}, "sites": sites}
    (folder / "scenario.yaml").write_text(yaml.safe_dump(scenario))
    return folder


@pytest.fixture(scope="module")
def results(world):
    return simulate(world / "scenario.yaml", world / "run")


def table(path):
    with path.open() as file:
        return list(csv.DictReader(file))


def client(world, *arguments, site="c"):
    config = f"{world}/run/sites/{site}/config.yaml"
    done = CliRunner().invoke(app, [*map(str, arguments), "--site", config], catch_exceptions=False)
    assert done.exit_code == 0, done.output


def test_sites_with_few_labelled_bags_or_none_learn_every_class(world, results):
    for name in "abc":
        rows = table(world / f"run/sites/{name}/predictions-bags.csv")
        assert [row["bag"] for row in rows] == [f"{name}{slide}.h5" for slide in range(45)]
        right = [row["label"] == CLASSES[slide % 3] for slide, row in enumerate(rows)][30:]
        after = results["sites"][name]["after"]
        assert after["bags"] == 15 and after["accuracy"] == round(100 * np.mean(right), 2) > 85
    summed = json.loads((world / "run/coordinator/results.json").read_text())
    assert summed["after"]["macro_f1"] == results["after"]["macro_f1"]
    assert results["before"]["macro_f1"] < 60
    assert "15 test bags" in (world / "run/sites/c/report.html").read_text()


def test_the_map_marks_the_tiles_that_decided(world, results):
    client(world, "predict", world / "c31.h5", "--out", world / "map.geojson")
    assert [row["label"] for row in table(world / "map-bags.csv")] == ["tumour"]
    tiles = [
        each["properties"] for each in json.loads((world / "map.geojson").read_text())["features"]
    ]
    deciding = [place for place, tile in enumerate(tiles) if tile["measurements"]["deciding"]]
    assert len(tiles) == TILES and deciding and set(deciding) <= set(range(SHOWING))
    assert table(world / "map.csv")[0]["deciding"] == str(len(deciding))


def test_a_run_maps_the_deciding_tiles_of_each_slide_that_has_a_class(world, results):
    rows = table(world / "run/sites/c/predictions.csv")
    called = {row["path"][:-3]: int(row["deciding"]) for row in rows if row["label"] != "normal"}
    maps = (world / "run/sites/c/maps").iterdir()
    assert {path.stem: len(json.loads(path.read_text())["features"]) for path in maps} == called


def test_evaluate_export_and_forget(world, results):
    client(world, "evaluate", world / "c.csv", "--out", world / "e")
    evaluation = json.loads((world / "e/evaluation.json").read_text())
    assert evaluation["macro_f1"] == results["sites"]["c"]["after"]["macro_f1"]

    client(world, "export", "--no-onnx", "--out", world / "x")
    fractions = json.loads((world / "x/model.json").read_text())["fractions"]
    p = (
        tada.load_model(world / "x/model.safetensors")
        .predict_data(world / "c30.h5")[1]
        .probabilities
    )
    ordered = -np.sort(-np.log(p.clip(min=1e-38) / p[:, :1]), axis=0)
    odds = np.exp([ordered[: int(np.ceil(TILES * f)), c].mean() for c, f in enumerate(fractions)])
    row = table(world / "run/sites/c/predictions-bags.csv")[30]
    assert [float(row[f"p_{name}"]) for name in CLASSES] == pytest.approx(
        odds / odds.sum(), abs=1e-3
    )

    assert (world / "run/sites/b/maps/b7.geojson").exists()
    client(world, "forget", "b7", site="b")
    assert not (world / "run/sites/b/maps/b7.geojson").exists()
    assert "b7.h5" not in (world / "run/sites/b/predictions-bags.csv").read_text()


def test_updates_have_noise_and_count_patients(world, results):
    package = Package.load(world / "run/coordinator/package.safetensors")
    members = task_for("bags").read(DataSettings(data=world / "a.csv"), known=CLASSES[:2])
    members = [replace(member, patient=str(row // 10)) for row, member in enumerate(members)]
    updates = []
    for noise in (0, 1):
        recipe = Recipe(task="bags", method_options={"noise": noise})
        learner, state = (
            Learner(package, members, recipe, CLASSES),
            initial_state(package, CLASSES, recipe),
        )
        updates.append(learner.train(state, 1))
    assert updates[1].class_patients.tolist() == [0, 3, 3]
    exact, noisy = (update.deltas["class/difference"][1:] for update in updates)
    assert (noisy - exact).std() > 1
    terms = [term for summands in learner.patient_summands(state) for term in summands.values()]
    assert len(terms) == 3 and all(0 < np.linalg.norm(term) <= 1 for term in terms)


def test_without_labels_a_site_like_the_source_keeps_its_head(world, results):
    package = Package.load(world / "run/coordinator/package.safetensors")
    members = task_for("bags").read(DataSettings(data=world / "source.csv"))
    recipe = Recipe(task="bags")
    learner = Learner(package, [replace(m, label=None) for m in members], recipe, CLASSES)
    shared = SharedModel.load(world / "run/sites/a").state
    model = learner.site_model(shared)
    assert np.array_equal(model.weights["class/weight"][:2], package.part("head")["weight"])
    assert model.weights["class/weight"][2].any()


def test_a_run_with_differential_privacy(world):
    results = simulate(world / "scenario.yaml", world / "private", overrides=["privacy.epsilon=8"])
    assert results["sites"]["a"]["after"]["accuracy"] > 85
    assert "with noise" in (world / "private/sites/a/ledger.jsonl").read_text()


def test_noisy_means_do_not_mislead_a_site_with_labels(world, results):
    package = Package.load(world / "run/coordinator/package.safetensors")
    members = task_for("bags").read(DataSettings(data=world / "a.csv"), known=CLASSES[:2])
    learner = Learner(package, members, Recipe(task="bags"), CLASSES)
    noise = np.random.default_rng(0).normal(size=(3, WIDTH))
    sums = np.c_[noise, [6, 6, 6]].astype(np.float32)
    told, alone = map(learner.site_model, (NoisySums(CLASSES, {NOISY_SUMS: sums}), None))
    assert np.allclose(told.weights["class/weight"], alone.weights["class/weight"])


def test_the_audit_finds_the_bags_of_sites_that_add_no_noise(world):
    bare = "method_options.noise=0", "privacy.masking=false"
    scenario = load_scenario(world / "scenario.yaml", overrides=bare)
    found = audit(scenario, world / "audit", splits=1)
    assert found["source"]["members"] == 44
    assert found["site_labelled"]["auc"] > 0.65


def test_a_source_with_tile_labels_judges_bags_of_images_and_a_slide(tmp_path):
    normal, other = synthetic.CLASSES[:2]
    synthetic.write_folder(tmp_path / "source", {normal: 60, other: 60}, size=32)
    options = {"bags": {"background": normal}, "package": {"noise": 0}}
    package = tada.prepare_package(
        tmp_path / "source", tmp_path / "p", task="bags", model=TINY["model"], **options
    )
    new = list(synthetic.write_folder(tmp_path / "new", {normal: 19, other: 1}, seed=1, size=32))
    write_slide(tmp_path / "s.tif", (2100, 1700), [(0, 0, 512, 512, (200, 120, 180))])
    rows = [f"{path},{'xy'[index // 10]}" for index, path in enumerate(new)]
    (tmp_path / "t.csv").write_text("\n".join(["path,bag", *rows, "s.tif,"]))
    members = task_for("bags").read(DataSettings(data=tmp_path / "t.csv"), scale=Scale(256, 0.5))
    model = BagModel.source_only(package)
    found = model.predict_bags(members, Tiles(model.network.backbone, members, None))
    assert found.labels[:20] == [normal] * 10 + [other] * 10
    assert found.deciding[:20].tolist() == [0] * 19 + [1]
    assert (members[20].bag, members[20].size) == ("s.tif", 4) and found.labels[20]


def test_a_differentially_private_package_from_labelled_bags(tmp_path):
    normal, other = names = synthetic.CLASSES[:2]
    paths = synthetic.write_folder(tmp_path / "tiles", {normal: 120, other: 120}, size=32)
    rows = [f"{path},{names[n // 120]},p{n // 3}" for n, path in enumerate(paths)]
    (tmp_path / "t.csv").write_text("\n".join(["path,label,patient", *rows]))
    options = {"task": "bags", "bags": {"background": normal}, "package": {"epsilon": 20}}
    model = TINY["model"] | {"classes": [other, normal]}
    package = tada.prepare_package(tmp_path / "t.csv", tmp_path / "p", model=model, **options)
    assert package.info.epsilon == 20 and set(package.part("bags")) == {"fraction"}
    members = task_for("bags").read(DataSettings(data=tmp_path / "t.csv"))
    source = BagModel.source_only(package)
    found = source.predict_bags(members, Tiles(source.network.backbone, members, None))
    assert np.mean([m.label == name for m, name in zip(members, found.labels, strict=True)]) > 0.8


def read(folder, *rows):
    write_pictures(folder, "a.png", "b.png", "c.png")
    (folder / "t.csv").write_text("\n".join(["path,label,patient,Bag,split", *rows]))
    return task_for("bags").read(DataSettings(data=folder / "t.csv"), known=CLASSES)


def test_rows_take_the_label_and_patient_of_their_bag(tmp_path):
    members = read(tmp_path, "a.png,,,S1,", "b.png,tumour,p,s1,", "c.png,normal,p,,")
    assert [(m.bag, m.label, m.patient) for m in members] == [
        *[("S1", "tumour", "p")] * 2,
        ("p", "normal", "p"),
    ]
    members = read(tmp_path, "a.png,normal,p,,", "b.png,tumour,p,,")
    assert [(m.label, m.shown) for m in members] == [
        ("tumour", ("normal",)),
        ("tumour", ("tumour",)),
    ]
    write_table(tmp_path / "again.csv", *task_for("bags").restated(members))
    again = task_for("bags").read(DataSettings(data=tmp_path / "again.csv"), known=CLASSES)
    assert [(m.bag, m.label, m.shown) for m in again] == [
        (m.bag, m.label, m.shown) for m in members
    ]


@pytest.mark.parametrize(("row", "what"), [("b.png,,q,s,", "patient"), ("b.png,,,s,test", "split")])
def test_a_bag_has_one_patient_and_one_split(tmp_path, row, what):
    with pytest.raises(tada.TadaError, match=f'row 3: the bag "s" has another {what}'):
        read(tmp_path, "a.png,,p,s,", row)
