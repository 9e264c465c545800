"""Synthetic images with a coloured patch for each finding, at sites that label only some."""

import csv
import json
from dataclasses import replace

import numpy as np
import pytest
import torch
import yaml
from conftest import TINY
from PIL import Image
from sklearn.metrics import roc_auc_score
from typer.testing import CliRunner

import tada
from tada.adaptation.learner import Learner
from tada.adaptation.method import MethodState
from tada.adaptation.task import initial_state, task_for
from tada.data import DataSettings
from tada.package.file import Package
from tada.recipe import Recipe
from tada.tasks.multilabel.methods import Auto
from tada.tasks.multilabel.prepare import discriminants
from tada.tasks.multilabel.reading import states
from tada_client.cli import app
from tada_sim.audit.run import audit
from tada_sim.deal import write_table
from tada_sim.run import simulate
from tada_sim.scenario import load_scenario

FINDINGS = "red", "green", "blue"
LABELLED = {"source": (0, 1), "a": (0, 2), "b": (1, 2), "c": (0,)}
RECIPE = {"task": "multilabel", "model": TINY["model"]}


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("findings"), np.random.default_rng(0)
    for party, labelled in LABELLED.items():
        rows, tint = [",".join(["path", "patient", "split", *FINDINGS])], rng.uniform(-8, 8, 3)
        for index, has in enumerate(rng.random((120, 3)) < 0.35):
            pixels = 100 + tint + rng.normal(0, 12, (32, 32, 3))
            pixels[4:28, 4:28] += 70 * has
            Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(
                folder / f"{party}{index}.png"
            )
            split = "test" if index >= 90 and party != "source" else "train"
            cells = [str(int(has[f])) * (f in labelled or split == "test") for f in range(3)]
            rows.append(",".join([f"{party}{index}.png", f"{party}{index}", split, *cells]))
        (folder / f"{party}.csv").write_text("\n".join(rows))
    sites = [{"name": name, "data": f"{name}.csv", "classes": ["blue"]} for name in "abc"]
    scenario = RECIPE | {"source": {"data": "source.csv"}, "sites": sites}
    (folder / "scenario.yaml").write_text(yaml.safe_dump(scenario))
    return folder


@pytest.fixture(scope="module")
def results(world):
    return simulate(world / "scenario.yaml", world / "run")


def table(path):
    with path.open() as file:
        return list(csv.DictReader(file))


def client(world, *arguments):
    return CliRunner().invoke(
        app, [*map(str, arguments), "--site", f"{world}/run/sites/c/config.yaml"]
    )


def test_a_site_learns_findings_that_only_others_label(world, results):
    rows, truth = table(world / "run/sites/c/predictions.csv")[90:], table(world / "c.csv")[90:]
    scores = results["sites"]["c"]["after"]["classes"]
    for name in FINDINGS:
        has, p = [row[name] == "1" for row in truth], [float(row[f"p_{name}"]) for row in rows]
        assert scores[name]["auc"] == pytest.approx(100 * roc_auc_score(has, p), abs=0.5)
        assert scores[name]["auc"] > 85
        called = [name in row["label"].split("|") for row in rows]
        assert called == [100 * value >= scores[name]["threshold"] for value in p]
    assert scores["red"]["calibration_error"] < 10
    assert results["before"]["classes"]["blue"]["auc"] == 50
    assert results["rounds"][-1]["auc"] > results["rounds"][0]["auc"] + 5
    summed = json.loads((world / "run/coordinator/results.json").read_text())
    assert summed["after"]["macro_f1"] == results["after"]["macro_f1"]
    assert "Thresholds and calibration" in (world / "run/sites/c/report.html").read_text()


def test_predict_evaluate_and_export_agree_with_the_run(world, results):
    assert client(world, "predict", world / "c.csv", "--out", world / "p.csv").exit_code == 0
    labels = [row["label"] for row in table(world / "run/sites/c/predictions.csv")]
    assert [row["label"] for row in table(world / "p.csv")] == labels
    assert client(world, "evaluate", world / "c.csv", "--out", world / "e").exit_code == 0
    evaluation = json.loads((world / "e/evaluation.json").read_text())
    assert evaluation["auc"] == results["sites"]["c"]["after"]["auc"]
    assert client(world, "export", "--no-onnx", "--out", world / "x").exit_code == 0
    assert len(json.loads((world / "x/model.json").read_text())["thresholds"]) == 3
    assert "| Mean AUC |" in (world / "x/model-card.md").read_text()
    assert (
        tada.load_model(world / "x/model.safetensors").predict(world / "c3.png").labels
        == labels[3:4]
    )
    assert "gives each image one class" in str(client(world, "label").exception)


def learner_of(world, change=lambda sample: sample, **recipe):
    package, recipe = (
        Package.load(world / "run/coordinator/package.safetensors"),
        Recipe(**RECIPE, **recipe),
    )
    samples = task_for("multilabel").read(DataSettings(data=world / "a.csv"))
    classes = *package.taxonomy.source, "blue"
    learner = Learner(package, list(map(change, samples)), recipe, classes)
    return learner, initial_state(package, classes, recipe)


def test_an_update_has_noise_that_no_round_averages_away(world, results):
    (noisy, state), (plain, _) = learner_of(world), learner_of(world, method_options={"noise": 0})
    first, second, exact = (
        learner.train(state, round).deltas["class/difference"][1:]
        for learner, round in ((noisy, 1), (noisy, 2), (plain, 1))
    )
    assert np.array_equal(first, second)
    patients = noisy.train(state, 1).class_patients[1:]
    assert (first - exact).std(1) * patients / first.shape[1] ** 0.5 == pytest.approx(0.4, rel=0.5)


@pytest.mark.parametrize("part", [0, 0.3, 1])
def test_a_site_takes_its_own_part_out_of_the_average(world, results, part):
    learner, state = learner_of(world)
    method, site = Auto(Recipe(**RECIPE)), learner._shared
    initial = method.initial_state(MethodState.unlabelled(site.source_weights))
    sites = site, replace(site, secret=b"another site's")
    own, other = (method.step(each, initial, 1).state.flat() for each in sites)
    average = initial.of({name: part * own[name] + (1 - part) * other[name] for name in own})
    read, red = method.from_others(site, average), state.classes.index("red")
    if part == 1:
        assert read.log_count[red] == 0
    else:
        theirs = other["class/difference"][red]
        assert (read.difference[red] - theirs).norm() < 0.1 * theirs.norm()
        assert read.log_count[red] > 2


def test_a_small_source_does_not_score_its_own_images_nearer_zero():
    random = torch.Generator().manual_seed(0)
    members, others = torch.randn(2, 60, 256, generator=random)
    for _ in range(8):
        said, noise = (
            torch.rand(60, 1, generator=random) < 0.5,
            torch.randn(1, 256, generator=random),
        )
        head, _ = discriminants(members, said.long(), torch.arange(60), noise)
        assert (members @ head["weight"].T).std() > 0.55 * (others @ head["weight"].T).std()


def test_a_restated_table_keeps_what_is_unknown(world):
    task = task_for("multilabel")
    samples = task.read(DataSettings(data=world / "c.csv"))
    write_table(world / "again.csv", *task.restated(samples))
    again = task.read(DataSettings(data=world / "again.csv"))
    assert states(again, FINDINGS) == states(samples, FINDINGS)


def test_the_audit_finds_the_images_of_sites_that_add_no_noise(world, results):
    bare = "method_options.noise=0", "privacy.masking=false", f"cache={world / 'run/cache'}"
    found = audit(load_scenario(world / "scenario.yaml", overrides=bare), world / "audit", splits=1)
    assert found["source"]["members"] > 100
    assert found["site_labelled"]["auc"] > 0.6


def test_the_floor_and_the_noisy_sums_count_patients(world, results):
    learner, state = learner_of(world, lambda s: replace(s, patient=str(int(s.patient[1:]) // 30)))
    assert learner.train(state, 1).class_patients.tolist() == [0, 3, 3]
    terms = [term for summands in learner.patient_summands(state) for term in summands.values()]
    assert len(terms) == 3 and all(0 < np.linalg.norm(term) <= 1 for term in terms)


def test_differential_privacy_at_the_source_and_the_sites(world):
    settings = "privacy.epsilon=50", "package.epsilon=50", "model.classes=[red, green]"
    results = simulate(world / "scenario.yaml", world / "private", overrides=settings)
    assert results["sites"]["c"]["after"]["classes"]["blue"]["auc"] > 75
    assert "with noise" in (world / "private/sites/a/ledger.jsonl").read_text()
