"""Whole runs of real commands, and what they live through. The tests share their federation."""

import json
import re
import shutil
import signal
import sys
import time
from pathlib import Path

import pytest
from conftest import TINY
from deploy.federation import BIN, Federation, client, server, wait_until
from deploy.proxy import connect_proxy

from tada.data.synthetic import NEW_CLASS, write_scenario
from tada.federation.trust import Registry
from tada.runtime.errors import TadaError
from tada_client.outgoing.ledger import read_ledger
from tada_server.rounds.checkpoint import Checkpoint
from tada_server.rounds.status import read_status
from tada_sim.run import simulate

SITES = ("site-1", "site-2", "site-3")
ROUNDS, SEED = 8, 3
DEADLINE, ROUND_LIMIT = 6, 8


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    write_scenario(folder, TINY | {"rounds": ROUNDS}, train=12, test=10, size=32)
    return folder


@pytest.fixture(scope="module")
def federation(tmp_path_factory, data):
    settings = f"model={TINY['model']}", f"rounds={ROUNDS}", f"seed={SEED}"
    settings += (f"classes=[{NEW_CLASS}]",)
    with Federation(tmp_path_factory.mktemp("runs"), *settings) as federation:
        server("prepare", federation.folder, "--data", data / "source.csv")
        for name in SITES:
            federation.add_site(name, data / f"{name}.csv")
        yield federation


def test_a_setting_that_comes_too_late_for_the_package_is_refused(federation, tmp_path):
    folder = Path(shutil.copytree(federation.folder, tmp_path / "fed"))
    with pytest.raises(TadaError, match=r"prepared with another model\.size"):
        server("run", folder, "--again", "--set", "model.size=48")
    with (folder / "config.yaml").open("a") as config:
        config.write("taxonomy: {fat: [white, brown]}\n")
    with pytest.raises(TadaError, match="prepared with another taxonomy"):
        server("run", folder, "--again")


def after_one_more_round(federation, coordinator):
    def finished():
        status = read_status(federation.folder)
        return status.round if status else 0

    before = finished()
    wait_until(
        lambda: finished() > before or coordinator.ended() or federation.failures(),
        coordinator.output,
    )
    assert not federation.failures()
    assert before < finished() < ROUNDS, coordinator.output()


@pytest.fixture(scope="module")
def disturbed(federation):
    """A run in which each role is stopped in each way. One site goes through a proxy."""
    with connect_proxy(federation.port) as (proxy, tunnels):
        first = federation.start_site("site-1", HTTPS_PROXY=proxy)
        second, third = federation.start_site("site-2"), federation.start_site("site-3")
        third.wait_for("Trying again until it answers")
        coordinator = federation.start_coordinator()

        after_one_more_round(federation, coordinator)
        coordinator.stop_by(signal.SIGKILL)
        (federation.folder / "state/.0123abcd.checkpoint.safetensors").write_bytes(b"cut short")
        coordinator = federation.start_coordinator()

        after_one_more_round(federation, coordinator)
        second.stop_by(signal.SIGKILL)
        second = federation.start_site("site-2")

        after_one_more_round(federation, coordinator)
        third.family()[-1].kill()
        third.wait_for("killed by SIGKILL. Starting it again")

        after_one_more_round(federation, coordinator)
        coordinator.stop_by(signal.SIGTERM)
        second.stop_by(signal.SIGINT, whole_group=True)
        assert "Stopped." in coordinator.ends_with(143)
        assert "Stopped." in second.ends_with(130)
        second, coordinator = federation.start_site("site-2"), federation.start_coordinator()

        for command in (coordinator, first, second, third):
            assert "The run is complete." in command.ends_with(0)
        assert tunnels
    return federation


def test_a_disturbed_run_gives_the_predictions_of_the_simulation(disturbed, data, tmp_path):
    simulate(data / "scenario.yaml", tmp_path, seed=SEED)
    for name in SITES:
        deployed = (disturbed.root / name / "predictions.csv").read_text()
        assert deployed == (tmp_path / "sites" / name / "predictions.csv").read_text()
    history = read_status(disturbed.folder).history
    assert [(step.sites, step.note) for step in history] == [(SITES, "")] * ROUNDS


def test_the_run_leaves_whole_files_and_no_trace_of_the_data_at_the_coordinator(disturbed, data):
    assert json.loads((disturbed.folder / "results.json").read_text())
    assert (disturbed.folder / "model.safetensors").exists()
    assert not list(disturbed.folder.glob("state/.*"))
    for name in SITES:
        rounds = {entry.round for entry in read_ledger(disturbed.root / name)}
        assert rounds >= set(range(1, ROUNDS + 1))
    log = (disturbed.folder / "logs/coordinator.log").read_text()
    assert "site-2 has disconnected" in log
    assert str(data) not in log
    shown = server("status", disturbed.folder)
    assert f"complete, {ROUNDS} of {ROUNDS} rounds" in shown
    assert re.search(rf"(?m)^{ROUNDS} +3 +\d+\.\d +\d+\.\d", shown)


def test_commands_that_are_started_after_the_end_say_so(disturbed):
    assert "already complete" in disturbed.start_coordinator().ends_with(0)
    assert "already complete" in disturbed.start_site("site-1").ends_with(0)


def test_a_further_run_outlasts_a_new_site_that_is_slow_faulty_and_then_dead(
    disturbed, data, tmp_path
):
    federation, release = disturbed, tmp_path / "release"
    newcomer = federation.add_site("site-4", data / "site-3.csv")
    limits = f"deadline={DEADLINE}", f"round_limit={ROUND_LIMIT}", "connection.max_reply_mb=8"
    options = [word for limit in (*limits, "rounds=8") for word in ("--set", limit)]

    script = Path(__file__).with_name("faulty_site.py")
    faulty = federation.start(sys.executable, script, federation.config("site-4"), release)
    sites = [federation.start_site(name, "--again") for name in SITES]
    for site in (faulty, *sites):
        site.wait_for("Trying again until it answers")
    coordinator = federation.start_coordinator("--again", *options)
    for name, site in zip(SITES, sites, strict=True):
        site.wait_for("roster differs")
        fingerprint = Registry(federation.folder).roster().fingerprint
        client("roster", "--site", federation.config(name), "--approve", fingerprint)
    faulty.wait_for("Embedding slowly")
    wait_until(lambda: {read_status(federation.folder).sites[name] for name in SITES} == {"ready"})
    time.sleep(max(DEADLINE, ROUND_LIMIT) + 1)
    release.touch()
    coordinator.wait_for("Going on without site-4 (too slow")
    faulty.stop_by(signal.SIGKILL)
    for command in (*sites, coordinator):
        command.ends_with(0)

    status = read_status(federation.folder)
    everyone = (*SITES, "site-4")
    expected = [everyone, (), everyone] + [SITES] * 5
    assert (status.run, [step.sites for step in status.history]) == (2, expected)
    assert [step.round for step in status.history if step.note] == [2]
    assert "rejected" in status.history[1].note
    assert "Refused a reply from site-4" in coordinator.output()
    assert all(abs(a).max() < 1e3 for a in Checkpoint.load(federation.folder).arrays.values())
    assert (federation.folder / "runs/1/model.safetensors").exists()

    # The site that missed the end gets the final model.
    assert not (newcomer / "predictions.csv").exists()
    late = federation.start_site("site-4")
    late.wait_for("Trying again until it answers")
    for command in (federation.start_coordinator(), late):
        command.ends_with(0)
    twin = (federation.root / "site-3/predictions.csv").read_text()
    assert (newcomer / "predictions.csv").read_text().count("\n") == twin.count("\n")


def test_a_coordinator_that_cannot_go_on_exits_with_the_cause(disturbed, tmp_path):
    folder = Path(shutil.copytree(disturbed.folder, tmp_path / "fed"))
    shutil.rmtree(folder / "state")
    run = BIN / "tada-server", "run", folder
    cramped = disturbed.start("sh", "-c", 'ulimit -f 2 && exec "$@"', "sh", *run)
    assert "Make room on the disk" in cramped.ends_with(1)
    assert not list(folder.glob("state/*"))

    package = bytearray((folder / "package.safetensors").read_bytes())
    package[-1] ^= 1
    (folder / "package.safetensors").write_bytes(package)
    assert "not the one that the federation's authority" in disturbed.start(*run).ends_with(1)
