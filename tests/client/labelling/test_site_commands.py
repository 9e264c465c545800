"""``adapt``, ``models`` and ``forget`` at a site of a finished federation."""

import csv
import json
import re
import shlex
import shutil

import pytest
from conftest import TINY
from typer.testing import CliRunner

from tada.adaptation.task import current_model, load_model
from tada.data import synthetic
from tada.data.loading import content_key, load_image
from tada.data.tables.edits import read_labels, write_audit, write_labels
from tada.runtime.errors import TadaError
from tada.runtime.supervision import exclusive
from tada_client.cli import app
from tada_client.labelling.session import Session
from tada_client.site.folder import Site
from tada_client.site.models import Models
from tada_sim.run import simulate

PATIENT, IMAGES = "site-3-train-0", ["site-3/synthetic-0000.png", "site-3/synthetic-0001.png"]


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("federation")
    simulate(
        synthetic.write_scenario(folder, TINY | {"rounds": 5}, train=12, test=4), folder / "run"
    )
    return folder


@pytest.fixture
def site(finished, tmp_path):
    """A copy of the site that has no labels, with a cache of its own."""
    folder = shutil.copytree(finished / "run/sites/site-3", tmp_path / "site")
    shutil.copytree(finished / "run/cache", folder / "cache")
    (folder / "config.yaml").write_text(f"name: site-3\ndata: {finished / 'site-3.csv'}\n")
    return folder


def client(site, *arguments):
    arguments = [*map(str, arguments), "--site", str(site / "config.yaml")]
    return CliRunner().invoke(app, arguments, catch_exceptions=False).output


def column(path, name):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return [row[name] for row in csv.DictReader(file)]


def test_adapting_again_keeps_what_other_sites_taught_and_sends_nothing(site, finished):
    ledger = (site / "ledger.jsonl").read_bytes()
    green = synthetic.Stain(eosin=(0.8, 0.2, 0.8))
    inked = list(map(str, synthetic.write_folder(site / "new", {"stroma": 8}, stain=green)))
    header, *rows = (finished / "site-3.csv").read_text().splitlines()
    rows = [f"{finished}/{row}" for row in rows if row.endswith(",train")]
    rows = [f"{path},,{path},train" for path in inked] + rows
    (site / "more.csv").write_text("\n".join([header, *rows]))
    (site / "config.yaml").write_text("name: site-3\ndata: more.csv\n")
    write_labels(site, dict.fromkeys(inked[:2], "ink"))
    client(site, "adapt")
    answers = column(site / "predictions.csv", "label")
    assert (answers[:8], answers[-12:]) == (["ink"] * 8, [synthetic.NEW_CLASS] * 12)
    assert set(answers[8:-12]) == set(synthetic.SOURCE_CLASSES)
    assert json.loads((site / "results.json").read_text())["data"]["labelled"] == 2
    assert (site / "ledger.jsonl").read_bytes() == ledger


def test_a_model_that_loses_a_class_is_used_only_on_request(site):
    said = client(site, "adapt", "--alone")
    assert f'It has lost the class "{synthetic.NEW_CLASS}"' in said
    assert synthetic.NEW_CLASS in current_model(site).classes
    assert json.loads((site / "results.json").read_text())["rounds"] == []
    client(site, "adapt", "--alone")
    assert [version.number for version in Models(site).versions()] == [1, 2]

    command = shlex.split(re.search(r"anyway: tada-client (.*)", said)[1])
    listing = CliRunner().invoke(app, command, catch_exceptions=False).output
    assert [line.split()[2] for line in listing.splitlines() if "in use" in line] == ["2"]
    assert synthetic.NEW_CLASS not in current_model(site).classes
    client(site, "models", "--use", 1)
    assert synthetic.NEW_CLASS in current_model(site).classes


def test_swapped_labels_do_not_replace_a_better_model(site, finished):
    good, predictions = Models(site).current.read_bytes(), (site / "predictions.csv").read_bytes()
    first, second = synthetic.CLASSES[:2]
    paths = column(finished / "site-3.csv", "path")
    write_labels(site, dict.fromkeys(paths[:12], second) | dict.fromkeys(paths[12:24], first))
    said = client(site, "adapt")
    assert "Model 1 stays in use" in said and "on the same test images falls from" in said
    assert Models(site).current.read_bytes() == good
    assert (site / "predictions.csv").read_bytes() == predictions
    against = json.loads((site / "results.json").read_text())["against_previous"]
    assert against["model"] == 1 and against["change"]["macro_f1"] < -10
    report = (site / "report.html").read_text()
    assert "Model 1 stays in use" in report
    assert re.search(r'<strong class="(\w+)"', report)[1] == "worse"

    # Without the model in use and the comparison with it, the new model is the same.
    rejected = (site / "models/0002.safetensors").read_bytes()
    Models(site).current.unlink()
    client(site, "adapt", "--package", next(site.glob("packages/*")))
    assert Models(site).current.read_bytes() == rejected


def test_only_scores_from_the_same_rows_are_listed(site, finished):
    def scores():
        lines = client(site, "models").splitlines()
        return [line.split()[-1] for line in lines if re.search(r"\d\d:\d\d", line)]

    client(site, "adapt", "--alone")
    assert "-" not in scores()
    header, *rows = (finished / "site-3.csv").read_text().splitlines()
    (site / "fewer.csv").write_text("\n".join([header, *(f"{finished}/{r}" for r in rows[:-3])]))
    (site / "config.yaml").write_text("name: site-3\ndata: fewer.csv\n")
    client(site, "adapt", "--method", "source-only")
    assert [score == "-" for score in scores()] == [False, True, False]


def test_a_missing_or_damaged_model_is_refused_and_the_one_in_use_stays(site):
    in_use = Models(site).current.read_bytes()
    (site / "models/0001.safetensors").write_bytes(in_use[:-1])
    for number, cause in ((0, "no model 0"), (2, "no model 2"), (1, "damaged")):
        with pytest.raises(TadaError, match=cause):
            client(site, "models", "--use", number)
    assert Models(site).current.read_bytes() == in_use


def test_adapt_names_what_it_lacks(site):
    with pytest.raises(TadaError, match='Did you mean "rounds"'):
        client(site, "adapt", "--set", "round=1")
    with pytest.raises(TadaError, match="not a TADA package"):
        client(site, "adapt", "--package", site / "results.json")
    with exclusive(site), pytest.raises(TadaError, match="in use by a run"):
        client(site, "adapt")
    shutil.rmtree(site / "models")
    with pytest.raises(TadaError, match="--package"):
        client(site, "adapt")


@pytest.mark.parametrize(
    "setting",
    ["model.size=48", "model={centred: true}", "taxonomy={fat: [a, b]}", "package.ridge=1"],
)
def test_adapt_refuses_a_setting_that_it_would_ignore(site, setting):
    with pytest.raises(TadaError, match="fixed in the source package"):
        client(site, "adapt", "--set", setting)


def test_the_labelling_page_is_never_given_a_test_row(site):
    session = Session.at(Site(site / "config.yaml"))
    assert {session.sample(image).split for image in range(48)} == {"train"}
    with pytest.raises(TadaError, match="no image 48"):
        session.sample(48)


def test_no_label_of_the_audit_sample_changes_the_model(site):
    session = Session.at(Site(site / "config.yaml"))
    with pytest.raises(TadaError, match="test labels of its own"):
        session.draw_audit(50)
    drawn = [session.sample(image).name for image in range(0, 48, 8)]
    write_audit(site, {name: number for number, name in enumerate(drawn, 1)})
    models = []
    for label in ("stroma", "lobule"):
        write_labels(site, dict.fromkeys(drawn, label))
        client(site, "adapt")
        newest = Models(site).path(Models(site).versions()[-1].number)  # It may not be in use.
        images = [load_image(session.sample(image)) for image in range(0, 48, 8)]
        right = load_model(newest, site / "packages").predict(images).labels.count(label)
        audit = json.loads((site / "results.json").read_text())["audit"]
        assert (audit["answered"], audit["accuracy"]) == (6, round(100 * right / 6, 2))
        models.append(newest.read_bytes())
    assert models[0] == models[1]


def test_a_forgotten_patient_is_in_no_file_of_the_site_and_does_not_come_back(site, finished):
    other, table = "site-3/synthetic-0002.png", (finished / "site-3.csv").read_bytes()
    write_labels(site, dict.fromkeys([*IMAGES, other], "fat"))
    samples = Site(site / "config.yaml").samples(current_model(site).package)
    keys = {sample.name: content_key(sample) for sample in samples}

    def holding(*texts):
        files = (path for path in site.rglob("*") if path.is_file())
        return [path for path in files if any(t.encode() in path.read_bytes() for t in texts)]

    traces = [PATIENT, *IMAGES, *(keys[name] for name in IMAGES)]
    assert all(map(holding, traces))
    said = client(site, "forget", PATIENT.upper())
    assert "cached images 2, labels 2, predictions 2" in said
    assert "row 2" in said
    assert "Updates that have left the site" in said
    assert holding(*traces) == []
    assert holding(keys[other])
    assert read_labels(site) == {other: "fat"}
    assert (finished / "site-3.csv").read_bytes() == table

    client(site, "adapt", "--alone")
    assert holding(*traces) == []
    assert len(column(site / "predictions.csv", "path")) == len(samples) - 2
    assert "cached images 0" in client(site, "forget", PATIENT)


def test_forgetting_an_unknown_patient_changes_nothing(site):
    with pytest.raises(TadaError, match='no patient "nobody"'):
        client(site, "forget", "nobody")
    assert not (site / "forgotten.json").exists()
