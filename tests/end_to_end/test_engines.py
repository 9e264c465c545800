"""Where sites run does not change what they compute: within a memory bound, or on Ray."""

import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest
from conftest import TINY
from deploy.federation import BIN, free_port, has_ended, wait_until
from typer.testing import CliRunner

from tada.adaptation.learner import Learner
from tada.data.synthetic import write_scenario
from tada.runtime.errors import TadaError
from tada_sim import hosting
from tada_sim.cli import app
from tada_sim.engine import Engine
from tada_sim.run import simulate
from tada_sim.workers import plan_workers

HOLD_A_CLUSTER = """
import os
from tada_sim.cluster import cluster
with cluster(None) as address:
    print(address, os.environ["RAY_AUTH_TOKEN"], flush=True)
    input()
"""


@pytest.fixture(scope="module")
def scenario(tmp_path_factory):
    folder = tmp_path_factory.mktemp("engines")
    path = write_scenario(folder, TINY | {"rounds": 4}, train=12, test=10, size=32)
    simulate(path, folder / "local")
    return path


def outputs(run):
    paths = [*run.glob("sites/*/predictions.csv"), run / "results.json"]
    return {path.relative_to(run): path.read_bytes() for path in paths}


def test_sites_that_give_up_their_learners_predict_the_same(scenario, tmp_path, monkeypatch):
    made, make, growing = [], Learner.__init__, iter(range(10**6))
    monkeypatch.setattr(Learner, "__init__", lambda *a, **k: made.append(make(*a, **k)))
    monkeypatch.setattr(hosting, "ALWAYS_KEPT", 1)
    monkeypatch.setattr(hosting.Host, "_gigabytes", lambda _: next(growing))
    simulate(scenario, tmp_path)
    assert len(made) == 1 + 2 * (1 + 4 + 1)  # To embed, in each round, and to finish.
    assert outputs(tmp_path) == outputs(scenario.parent / "local")


def test_the_sites_share_one_file_of_the_package(scenario):
    run = scenario.parent / "local"
    kept = list(run.glob("sites/*/packages/*"))
    assert len(kept) == 3
    assert all(path.samefile(run / "coordinator/package.safetensors") for path in kept)


@contextmanager
def running_cluster():
    """A cluster as ``--engine ray`` starts it, in another process."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with psutil.Popen([sys.executable, "-c", HOLD_A_CLUSTER], **pipes) as holder:
        address, token = holder.stdout.readline().split()
        family = holder.children(recursive=True)
        yield family, {"RAY_ADDRESS": address, "RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": token}
        holder.communicate("\n")
    wait_until(lambda: all(map(has_ended, family)))


def test_ray_stays_on_loopback_predicts_the_same_and_reports_a_sites_fault(scenario, tmp_path):
    pytest.importorskip("ray")
    with running_cluster() as (family, joining):

        def run(*options):
            words = [BIN / "tada-sim", "run", scenario, "--out", tmp_path, "--engine=ray", *options]
            return subprocess.run(words, env=os.environ | joining, capture_output=True, text=True)

        (reporter,) = (p for p in family if any("dashboard.py" in word for word in p.cmdline()))
        assert reporter.environ()["RAY_USAGE_STATS_ENABLED"] == "0"
        assert Path(reporter.environ()["HOME"], "ray_bootstrap_config.yaml").exists()
        sockets = [each for p in family if p.is_running() for each in p.net_connections()]
        hosts = {end.ip for each in sockets for end in (each.laddr, each.raddr) if end}
        assert {"127.0.0.1"} <= hosts <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}

        done = run("--cpus=1")
        assert done.returncode == 0, done.stderr
        assert outputs(tmp_path) == outputs(scenario.parent / "local")

        (table := tmp_path / "empty.csv").write_text("path,label\n")
        failed = run(
            f"--set=sites=[{{name: north, data: {table}}}]",
            f"--set=prepared={scenario.parent / 'local/coordinator/package.safetensors'}",
        )
        assert failed.returncode == 1
        assert f"Error: north: {table}" in failed.stderr
        assert "Traceback" not in failed.stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--gpus=1"], "need --engine ray"),
        (["--engine=ray", "--gpus=2"], "at most 1"),
        (["--engine=ray", "--cpus=0"], "cpus: Input should be greater than 0"),
        (["--engine=ray", "--address=ray://127.0.0.1:10001"], "not of the form HOST:PORT"),
        (["--engine=ray", f"--address=127.0.0.1:{free_port()}"], "No Ray cluster answers"),
    ],
    ids=["local", "gpus", "cpus", "form", "nobody"],
)
def test_a_bad_option_is_reported_before_any_work(scenario, tmp_path, options, message):
    pytest.importorskip("ray")
    result = CliRunner().invoke(app, ["run", str(scenario), "--out", str(tmp_path), *options])
    assert isinstance(result.exception, TadaError)
    assert message in str(result.exception)
    assert not list(tmp_path.iterdir())


BIG, SMALL, HEAD = {"CPU": 32, "GPU": 4}, {"CPU": 8}, {}


@pytest.mark.parametrize(
    ("machines", "options", "sites", "device", "expected"),
    [
        ([{"CPU": 2}], {}, 100, "auto", (2, 1, 0)),
        ([SMALL], {}, 3, "auto", (3, 2, 0)),
        ([HEAD, SMALL, SMALL], {}, 1, "auto", (1, 8, 0)),
        ([SMALL, SMALL], {"cpus": 3}, 100, "auto", (4, 3, 0)),
        ([BIG, SMALL], {}, 100, "auto", (4, 8, 1)),
        ([BIG, BIG], {"gpus": 0.25}, 100, "cuda", (32, 2, 0.25)),
        ([BIG], {"gpus": 0.4}, 100, "auto", (8, 4, 0.4)),  # No worker has parts of two GPUs.
        ([BIG], {}, 100, "cpu", (32, 1, 0)),
    ],
)
def test_workers_divide_the_cluster(machines, options, sites, device, expected):
    free = {key: sum(machine.get(key, 0) for machine in machines) for key in ("CPU", "GPU")}
    engine = Engine(name="ray", **options)
    count, each = plan_workers(machines, free, engine, sites=sites, device=device)
    assert (count, each["num_cpus"], each["num_gpus"]) == expected


def test_workers_leave_what_other_jobs_hold():
    for free, expected in (({"CPU": 20, "GPU": 2}, 2), ({}, 1)):
        assert plan_workers([BIG], free, Engine(name="ray"), sites=9, device="auto")[0] == expected


@pytest.mark.parametrize(
    ("options", "device", "message"),
    [({}, "cuda", "no GPU"), ({"gpus": 1}, "auto", "no GPU"), ({"cpus": 9}, "auto", "has 9 CPUs")],
)
def test_workers_that_cannot_fit_are_refused(options, device, message):
    with pytest.raises(TadaError, match=message):
        plan_workers([SMALL], SMALL, Engine(name="ray", **options), sites=3, device=device)
