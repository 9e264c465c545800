"""What release 0.2.0 stored still opens, and means the same."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml
from typer.testing import CliRunner

import tada
from tada.adaptation.state import NoisySums
from tada.adaptation.task import load_model
from tada.adaptation.weights import EXCLUDED
from tada.data import synthetic
from tada.federation.updates import layout
from tada.nuclei import synthetic as nuclei
from tada.package.file import Package
from tada.report.results import RESULTS
from tada_client.cli import app
from tada_client.outgoing.contribution import Contribution
from tada_client.outgoing.ledger import read_ledger
from tada_client.rounds.membership import Membership
from tada_client.site.models import Models, SharedModel
from tada_client.site.outcome import write_report
from tada_server.config import CoordinatorConfig
from tada_server.rounds.checkpoint import PACKAGE, Checkpoint
from tada_server.rounds.initial import first_state
from tada_server.rounds.status import read_status

RELEASED = Path(__file__).parent / "released"
both = pytest.mark.parametrize("folder", ["classification", "nuclei"], indirect=True)
classification = pytest.mark.parametrize("folder", ["classification"], indirect=True)


@pytest.fixture
def folder(request, tmp_path):
    folder = shutil.copytree(RELEASED / request.param, tmp_path / request.param)
    package = folder / "coordinator" / PACKAGE
    (folder / "site/packages").mkdir()
    shutil.copy(package, folder / f"site/packages/{Package.load(package).digest}.safetensors")
    return folder


def assert_predicts_as_it_did(model, folder):
    found = model.predict(sorted((folder / "images").iterdir()))
    expected = json.loads((folder / "predicted.json").read_text())
    if isinstance(model, tada.Segmenter):
        assert list(found[0].labels) == expected["labels"]
        np.testing.assert_allclose(found[0].areas, expected["areas"], atol=2)
    else:
        np.testing.assert_allclose(found.probabilities, expected["probabilities"], atol=1e-3)


def adapt(folder):
    """Adapt again from the stored shared model, on images like those of the stored run."""
    if folder.name == "nuclei":
        scenario = nuclei.write_scenario(folder / "data", small=True, train=10, test=2, size=64)
    else:
        scenario = synthetic.write_scenario(folder / "data", train=16, test=3, size=32)
    config = yaml.safe_load(scenario.read_text())["sites"][2] | {"data": "../data/site-3.csv"}
    (folder / "site/config.yaml").write_text(yaml.safe_dump(config))
    result = CliRunner().invoke(app, ["adapt", "--site", str(folder / "site/config.yaml")])
    assert result.exit_code == 0, result.exception
    assert [version.number for version in Models(folder / "site").versions()] == [1, 2]
    return RESULTS.read_json(folder / "site/results.json")


@both
def test_a_sites_model_predicts_as_it_did(folder):
    assert_predicts_as_it_did(tada.load_model(folder / "site", "cpu"), folder)


@classification
def test_an_export_predicts_as_it_did(folder):
    assert_predicts_as_it_did(tada.load_model(folder / "export/model.safetensors", "cpu"), folder)


@both
def test_a_sites_records_are_whole(folder):
    site = folder / "site"
    assert len(read_ledger(site)) == (site / "ledger.jsonl").read_text().count("\n") > 10
    assert Models(site).in_use().origin == "auto, federated"
    assert Membership.load(site).plan.run == Contribution.load(site).run
    write_report(site)
    assert "site-1" in (site / "report.html").read_text()


@both
def test_a_site_without_labels_gets_the_new_classes_of_the_stored_shared_model(folder):
    results = adapt(folder)
    if folder.name == "nuclei":
        assert results["after"]["classes"]["inflammatory"]["f1"] > 30
    else:
        weights = load_model(
            folder / "site/models/0002.safetensors", folder / "site/packages"
        ).weights
        assert weights["class/weight"][3].any() and weights["class/bias"][3] > EXCLUDED


@classification
def test_noisy_sums_are_told_from_a_model(folder):
    assert not isinstance(SharedModel.load(folder / "site").state, NoisySums)
    shutil.copy(folder / "noisy-shared.safetensors", folder / "site/models/shared.safetensors")
    assert isinstance(SharedModel.load(folder / "site").state, NoisySums)
    assert adapt(folder)["after"]["macro_f1"] > 0


@both
def test_a_checkpoint_keeps_its_model_and_follows_its_config(folder):
    home = folder / "coordinator"
    saved, package = Checkpoint.load(home), Package.load(home / PACKAGE)
    assert saved.complete and saved.round == saved.plan.recipe.rounds == read_status(home).round
    config = CoordinatorConfig(**saved.plan.recipe.model_dump())
    assert saved.follows(config, package)
    initial = first_state(package, saved.terms.classes, saved.plan.recipe, noisy=False)
    state = initial.filled_from(saved.state)
    assert layout(state) == layout(initial)
    assert np.array_equal(state.arrays["class/weight"], saved.arrays["class/weight"])
    assert not np.array_equal(state.arrays["class/weight"], initial.arrays["class/weight"])
