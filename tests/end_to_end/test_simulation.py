"""``tada-sim run`` as a user meets it."""

import csv
import json
import logging
import shutil
import subprocess
import sys

import numpy as np
import pytest
from conftest import TINY
from end_to_end.rig import Rig
from PIL import Image
from typer.testing import CliRunner

from tada.data.synthetic import NEW_CLASS, write_scenario
from tada.federation.vectors import OutOfRange
from tada.package.file import Package
from tada.recipe import Recipe
from tada.runtime.errors import TadaError
from tada_client.cli import app as client
from tada_server.cli import app as server
from tada_server.rounds.federation import Federation
from tada_sim.cli import app
from tada_sim.run import simulate

SITES = ("site-1", "site-2", "site-3")


def scenario_in(folder):
    return write_scenario(folder, {"model": TINY["model"]}, train=12, test=10, size=32)


def rows(path):
    with path.open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def rewrite(path, change):
    changed = [change(row) for row in rows(path)]
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, changed[0])
        writer.writeheader()
        writer.writerows(changed)


def predictions(run):
    return {name: (run / "sites" / name / "predictions.csv").read_bytes() for name in SITES}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("simulation")
    arguments = ["run", str(scenario_in(folder)), "--out", str(folder / "run")]
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert all(name in result.output for name in SITES)
    return folder / "run"


def test_a_site_without_labels_learns_the_class_that_others_labelled(run):
    table = rows(run.parent / "site-3.csv")
    answers = rows(run / "sites/site-3/predictions.csv")
    assert [row["path"] for row in answers] == [row["path"] for row in table]
    told = [a["label"] for a, row in zip(answers, table, strict=True) if row["label"] == NEW_CLASS]
    assert told.count(NEW_CLASS) >= 0.7 * len(told) > 0


def test_the_same_seed_gives_the_same_result_in_the_same_folder(run):
    before, results = predictions(run), json.loads((run / "results.json").read_text())
    simulate(run.parent / "scenario.yaml", run)
    assert predictions(run) == before
    assert json.loads((run / "results.json").read_text()) == results


def test_neither_source_images_nor_test_labels_are_needed(run, tmp_path):
    scenario = scenario_in(tmp_path)
    shutil.rmtree(tmp_path / "source")
    for name in SITES:
        blind = lambda row: row | ({"label": ""} if row["split"] == "test" else {})  # noqa: E731
        rewrite(tmp_path / f"{name}.csv", blind)
    prepared = f"prepared={run / 'coordinator/package.safetensors'}"
    simulate(scenario, tmp_path / "run", overrides=[prepared])
    assert predictions(tmp_path / "run") == predictions(run)


@pytest.mark.parametrize("key", ["package.epsilon", "package.ridge", "model.mpp"])
def test_a_setting_that_a_prepared_package_lacks_is_refused(run, tmp_path, key):
    overrides = [f"prepared={run / 'coordinator/package.safetensors'}", f"{key}=1"]
    with pytest.raises(TadaError, match=f"prepared with another {key}"):
        simulate(scenario_in(tmp_path), tmp_path / "run", overrides=overrides)


def test_a_partial_simulation_says_so_and_no_earlier_model_decides_it(run, tmp_path, monkeypatch):
    out, next_state = shutil.copytree(run, tmp_path / "run"), Federation._next_state

    def only_the_first(federation, sums):
        if federation._saved.round:
            raise OutOfRange
        return next_state(federation, sums)

    monkeypatch.setattr(Federation, "_next_state", only_the_first)
    overrides = [f"prepared={run / 'coordinator/package.safetensors'}", "rounds=3"]
    with pytest.raises(TadaError, match="only 1 of its 3 rounds"):
        simulate(scenario_in(tmp_path), out, overrides=overrides)
    results = json.loads((out / "results.json").read_text())
    assert results["run"]["state"] == "partial"
    assert results["sites"]["site-1"]["model"] == {"number": 2, "in_use": 2, "objections": []}


def test_no_marker_in_paths_patients_or_pixels_reaches_the_coordinator(tmp_path, caplog):
    data, marker = tmp_path / "MARKER-folder", b"MARKER"
    scenario = scenario_in(data)

    def plant(row):
        pixels = np.array(Image.open(data / row["path"]))
        pixels[:4] = np.resize(np.frombuffer(marker, np.uint8), pixels[:4].shape)
        path = row["path"].replace("synthetic", "MARKER")
        Image.fromarray(pixels).save(data / path)
        return row | {"path": path, "patient": f"MARKER-{row['patient']}"}

    for name in SITES:
        rewrite(data / f"{name}.csv", plant)
    next((data / "site-3").glob("MARKER*")).write_bytes(b"a broken MARKER image")
    # Without masks, which would hide a leak from this search but not from the sum.
    for masking in ("true", "false"):
        rig = Rig(scenario, tmp_path / "run", "rounds=1", f"privacy.masking={masking}")
        with caplog.at_level(logging.DEBUG):
            assert rig.federate().has_model
        logged = [
            r.getMessage() for r in caplog.records if r.name.startswith(("tada_server", "flwr"))
        ]
        files = [path.read_bytes() for path in rig.folder.rglob("*") if path.is_file()]
        seen = b"".join([*(sent for _, sent in rig.received), *files, "".join(logged).encode()])
        assert logged
        assert marker in rig.predictions("site-1")
        assert not any(form in seen for form in (marker, marker.hex().encode(), b"TUFSS0VS"))


def test_the_ledger_command_tells_what_left_and_notices_an_edit(run, tmp_path):
    site = shutil.copytree(run / "sites/site-1", tmp_path / "site")
    arguments = ["ledger", "--site", str(site / "config.yaml")]
    output = CliRunner().invoke(client, arguments).output
    assert f"The names of new classes: {NEW_CLASS}." in output
    assert output.count("part of the sum, masked") == Recipe().rounds + 1
    assert f"round {Recipe().rounds + 1}" not in output
    assert "For the final test scores: This site's part" in output
    assert "is intact" in output
    ledger = site / "ledger.jsonl"
    ledger.write_text(ledger.read_text().replace(NEW_CLASS, "nothing"))
    assert "was changed" in str(CliRunner().invoke(client, arguments).exception)


def test_every_site_shows_the_same_roster(run):
    configs = (str(run / "sites" / name / "config.yaml") for name in SITES)
    shown = {CliRunner().invoke(client, ["roster", "--site", c]).output for c in configs}
    assert len(shown) == 1
    assert all(name in min(shown) for name in SITES)


def test_inspect_lists_every_tensor_of_the_package(run):
    output = CliRunner().invoke(server, ["inspect", str(run / "coordinator"), "--tensors"]).output
    package = Package.load(run / "coordinator/package.safetensors")
    assert package.digest in output
    assert all(name in output for name in package.arrays)


def test_a_sites_fault_names_the_site_and_the_cause(run, tmp_path):
    scenario = scenario_in(tmp_path)
    (tmp_path / "site-2.csv").write_text("path,label\n")
    with pytest.raises(TadaError, match=r"site-2: .*site-2\.csv"):
        simulate(scenario, tmp_path / "run")


def test_a_single_site_is_told_once_why_it_adapts_alone(run, tmp_path):
    arguments = ["run", str(run.parent / "scenario.yaml"), "--out", str(tmp_path)]
    arguments += ["--set", "sites=[{name: only, data: site-1.csv}]", "--set", "rounds=1"]
    said = CliRunner().invoke(app, arguments, catch_exceptions=False).stderr.splitlines()
    assert [line for line in said if "site" in line] == [
        "Note: This run has 1 site, and privacy.min_sites asks for more in a sum, so each site "
        "adapts alone."
    ]


def test_the_audit_refuses_nuclei_before_any_work(run, tmp_path):
    arguments = ["audit", str(run.parent / "scenario.yaml"), "--out", str(tmp_path / "audit")]
    result = CliRunner().invoke(app, [*arguments, "--set", "task=nuclei"])
    assert "cannot measure `task: nuclei`" in str(result.exception)
    assert not (tmp_path / "audit").exists()


def test_a_folder_that_the_simulator_did_not_make_is_left_alone(run, tmp_path):
    (tmp_path / "sites/site-1").mkdir(parents=True)
    with pytest.raises(TadaError, match="was not made by tada-sim"):
        simulate(run.parent / "scenario.yaml", tmp_path)


def test_a_mistyped_key_is_reported_before_torch_or_flower_is_loaded(run, tmp_path):
    program = (
        "import atexit, sys; from tada_sim.cli import main; "
        "atexit.register(lambda: print({'torch', 'flwr'} & sys.modules.keys())); main()"
    )
    arguments = [
        "run",
        run.parent / "scenario.yaml",
        "--out",
        tmp_path,
        "--set",
        "privacy.epsilom=1",
    ]
    result = subprocess.run(
        [sys.executable, "-c", program, *arguments], capture_output=True, text=True
    )
    assert (result.returncode, result.stdout) == (1, "set()\n")
    assert 'Did you mean "privacy.epsilon"?' in result.stderr
