"""Nuclei under the usual commands: three simulated sites on synthetic fields, and what follows."""

import csv
import json
import shutil

import numpy as np
import pytest
from deploy.federation import client, server
from PIL import Image
from typer.testing import CliRunner

import tada
from tada import TadaError
from tada.data.synthetic import SITE_STAINS
from tada.nuclei import synthetic
from tada.tasks.nuclei.metrics import Matches
from tada.tasks.nuclei.tiles import segment_image
from tada_client.outgoing.ledger import read_ledger
from tada_server.rounds.status import read_status
from tada_sim.cli import app
from tada_sim.run import simulate

SCORES = {"binary_pq", "mf1", "mf1_new", "mpq", "mpq_new"}


def rows(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def results(folder):
    return json.loads((folder / "results.json").read_bytes())


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    root = tmp_path_factory.mktemp("nuclei")
    scenario = synthetic.write_scenario(
        root, {"privacy": {"min_patients": 3}}, small=True, train=8, test=5, size=64
    )
    words = ["run", str(scenario), "--out", str(root / "run")]
    printed = CliRunner().invoke(app, words, catch_exceptions=False).output
    assert "Binary PQ" in printed and "site-3" in printed
    return root / "run"


@pytest.fixture
def site(run):
    return run / "sites/site-3/config.yaml"


def test_a_site_without_annotations_learns_the_new_classes_from_the_others(run):
    alone = results(run)["sites"]["site-3"]
    assert alone["task"] == "nuclei" and alone["data"]["labelled"] == 0
    assert alone["after"]["mf1_new"] > alone["before"]["mf1_new"] + 10
    assert alone["after"]["binary_pq"] > 40
    new = {name for name, scores in alone["after"]["classes"].items() if scores["new"]}
    assert new == {"inflammatory", "spindle"}


def test_the_coordinator_gets_the_same_scores_from_masked_sums(run):
    pooled, summed = results(run), results(run / "coordinator")
    for stage in ("before", "after"):
        for score in SCORES:
            assert summed[stage][score] == pytest.approx(pooled[stage][score], abs=0.05)
    assert all(row.keys() >= SCORES for row in summed["rounds"] + pooled["rounds"])
    assert read_status(run / "coordinator").history[-1].mf1 == summed["rounds"][-1]["mf1"]
    assert "nuclei" in server("inspect", run / "coordinator")
    sent = [entry for entry in read_ledger(run / "sites/site-1") if entry.kind == "vector"]
    assert sent and all("NOT masked" not in entry.description for entry in sent)


@pytest.mark.parametrize("folder", [".", "coordinator", "sites/site-1"])
def test_the_reports_speak_of_nuclei(run, folder):
    page, after = (run / folder / "report.html").read_text(), results(run / folder)["after"]
    assert f"{after['nuclei']} test nuclei" in page and f"<b>{after['mpq']:.1f}</b>" in page
    assert "PQ by class" in page and "ROC" not in page and "synthetic-0" not in page


def test_predict_counts_what_the_run_counted(run, site, tmp_path):
    for _ in range(2):
        client("predict", run.parent / "site-3.csv", "--site", site, "--out", tmp_path / "a.csv")
    found, counted = rows(tmp_path / "a.csv"), ["path", "nuclei", "n_epithelial", "n_spindle"]
    of_run = rows(site.with_name("predictions.csv"))
    assert [[r[c] for c in counted] for r in found] == [[r[c] for c in counted] for r in of_run]
    for row in found:
        features = json.loads((tmp_path / row["outlines"]).read_bytes())["features"]
        instances = np.asarray(Image.open(tmp_path / row["instances"]))
        assert len(features) == instances.max() == int(row["nuclei"])
    assert [row["nuclei"] for row in rows(tmp_path / "a-patients.csv")] == [
        row["nuclei"] for row in found
    ]


def test_predict_writes_only_what_was_asked_for(run, site, tmp_path):
    image = run.parent / "site-3/synthetic-000.png"
    client("predict", image, "--site", site, "--out", tmp_path / "a.csv", "--counts-only")
    assert [path.name for path in tmp_path.iterdir()] == ["a.csv"]
    client("predict", image, "--site", site, "--out", tmp_path / "a.geojson")
    assert json.loads((tmp_path / "a.geojson").read_bytes())["features"]
    (tmp_path / "a.geojson").write_text('{"features": ["corrected by hand"]}')
    with pytest.raises(TadaError, match="not an earlier prediction"):
        client("predict", image, "--site", site, "--out", tmp_path / "a.geojson")


def test_the_network_finds_the_same_nuclei_in_windows(site):
    image, truth = synthetic.field(np.random.default_rng(0), (150, 500), SITE_STAINS["site-3"])
    model = tada.load_model(site)
    (whole,) = model.predict(image)
    tiled = segment_image(model._model.segment, np.array(image), core=96)
    assert Matches.between(truth, whole).scores()["binary_pq"] > 40
    assert tiled.count == whole.count and Matches.between(whole, tiled).scores()["mpq"] > 99.5


def test_a_site_on_its_own(run, tmp_path):
    data, config = run.parent / "site-1.csv", tmp_path / "site/config.yaml"
    numbers = f"class_numbers={dict(enumerate(synthetic.CLASSES, 1))}"
    created = client("init", config.parent, "--name", "x", "--data", data, "--set", numbers)
    assert "spindle: " in created and "spindle: " in client("check", "--site", config)
    package = next((run / "sites/site-1/packages").glob("*.safetensors"))
    printed = client("adapt", "--site", config, "--package", package, "--method", "sup-only")
    assert "mF1 on the test images" in printed
    config.write_text(config.read_text() + "privacy: {epsilon: 4}\n")
    with pytest.raises(TadaError, match="Mend: data"):
        client("check", "--site", config)
    client("forget", "site-1-0", "--site", config)
    assert "site-1-0" not in {row["patient"] for row in rows(config.with_name("predictions.csv"))}


def test_evaluate_repeats_the_runs_scores(run, site, tmp_path):
    table = run.parent / "site-3.csv"
    client("evaluate", table, "--site", site, "--out", tmp_path, "--by", "patient")
    found, runs = json.loads((tmp_path / "evaluation.json").read_bytes()), results(site.parent)
    assert found["mf1"] == pytest.approx(runs["after"]["mf1"], abs=0.01)
    assert found["source"]["mpq"] == pytest.approx(runs["before"]["mpq"], abs=0.01)
    assert sum(group["nuclei"] for group in found["by"]["patient"].values()) == found["nuclei"]


def test_what_serves_only_classifiers_says_so(run, site, tmp_path):
    predict = ["predict", run.parent / "site-3.csv", "--out", tmp_path / "a.csv"]
    for words in (
        ["export"],
        ["label"],
        ["serve", "--port", "0"],
        [*predict, "--positive", "spindle"],
    ):
        with pytest.raises(TadaError, match="nuclei"):
            client(*words, "--site", site)
    package = shutil.copy(next(site.parent.glob("packages/*.safetensors")), tmp_path)
    sites = [{"name": "a", "data": str(run.parent / "site-1.csv")}]
    (tmp_path / "other.yaml").write_text(json.dumps({"prepared": package, "sites": sites}))
    with pytest.raises(TadaError, match="needs `task: nuclei`"):
        simulate(tmp_path / "other.yaml", tmp_path / "run")
