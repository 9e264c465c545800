"""Runs federations as separate commands on loopback, and measures their rounds and their memory.

    python benchmarks/deployment.py --out runs/bench/deployment

It then runs the simulator on the same scenarios, and fails unless the predictions are the same.
"""

import argparse
import io
import json
import os
import shutil
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import redirect_stdout, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from pathlib import Path

import psutil
import typer
from data_sets import lacking
from published import markdown, publish
from results import kept
from scenarios import make_scenario
from timing import BIN
from tiny_sites import write_sites

from tada_client.cli import app as client
from tada_server.cli import app as server
from tada_server.rounds.status import read_status
from tada_sim.scenario import Scenario, load_scenario

ONE_THREAD = {"OMP_NUM_THREADS": "1"}
"""The parties share one machine, and rounding depends on the number of threads."""


@dataclass
class Watched:
    """By round: when it ended, and each command's resident and proportional megabytes then."""

    times: dict[int, float] = field(default_factory=dict)
    memory: dict[int, dict[str, tuple[float, float]]] = field(default_factory=dict)

    @property
    def round_seconds(self) -> float:
        ends = self.times
        return statistics.median((ends[b] - ends[a]) / (b - a) for a, b in pairwise(ends))


def call(app: typer.Typer, *words: object) -> None:
    """Run a command in this process, without showing its standard output."""
    with redirect_stdout(io.StringIO()):
        if status := app(list(map(str, words)), standalone_mode=False):
            sys.exit(f"{words[0]} ended with status {status}.")


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def set_up(scenario: Scenario, out: Path, cache: Path) -> dict[str, list[str | Path]]:
    """Enrol the scenario's sites, and return the command that runs each party."""
    assert scenario.source is not None
    fed, recipe = out / "coordinator", scenario.recipe().model_dump(mode="json")
    values = recipe | {"classes": scenario.classes}
    settings = [f"--set={key}={json.dumps(value)}" for key, value in values.items()]
    cached = f"--set=cache={cache}"
    where = "--host", "127.0.0.1", "--port", free_port()
    call(server, "init", fed, *where, cached, *settings)
    prepare: list[str | Path] = [
        BIN / "tada-server",
        "prepare",
        fed,
        "--data",
        scenario.source.data,
    ]
    subprocess.run(prepare, check=True, stdout=subprocess.DEVNULL, env=os.environ | ONE_THREAD)
    commands: dict[str, list[str | Path]] = {"coordinator": [BIN / "tada-server", "run", fed]}
    for site in scenario.sites:
        home, kit = out / site.name, out / f"{site.name}.kit"
        shared = f"--set=classes={json.dumps(site.classes)}"
        call(client, "init", home, "--name", site.name, "--data", site.data, cached, shared)
        call(server, "enroll", fed, home / "request.json", "--out", kit)
        call(client, "join", kit, "--site", home / "config.yaml")
        commands[site.name] = [BIN / "tada-client", "--site", home / "config.yaml"]
    return commands


def megabytes(process: psutil.Process) -> tuple[float, float]:
    """The second figure divides the pages that processes share, such as libraries, among them."""
    sizes = [each.memory_full_info() for each in (process, *process.children())]
    return sum(size.rss for size in sizes) / 1e6, sum(size.pss for size in sizes) / 1e6


def watch(commands: dict[str, list[str | Path]], out: Path) -> Watched:
    """Run the commands to their end. Every site must be in every round."""
    seen, environment = Watched(), os.environ | ONE_THREAD
    processes = {
        name: psutil.Popen(words, stderr=subprocess.DEVNULL, env=environment)
        for name, words in commands.items()
    }
    try:
        while all(process.poll() is None for process in processes.values()):
            status = read_status(out / "coordinator")
            if status and status.round and status.round not in seen.times:
                seen.times[status.round] = time.monotonic()
                if not seen.memory or status.round % 10 == 0:
                    with suppress(psutil.NoSuchProcess):
                        seen.memory[status.round] = {k: megabytes(p) for k, p in processes.items()}
            time.sleep(0.01)
        for name, process in sorted(processes.items(), key=lambda item: item[1].poll() is None):
            if process.wait(timeout=600):
                sys.exit(f"{name} failed. See {out / name / 'logs'}.")
    finally:
        for process in processes.values():
            with suppress(psutil.NoSuchProcess):
                process.kill()
    status = read_status(out / "coordinator")
    if not status or any(len(round.sites) < len(commands) - 1 for round in status.history):
        sys.exit(f"A site missed a round. See {out / 'coordinator/logs'}.")
    return seen


def measure(write: Callable[[Path], Path], rounds: int, out: Path, cache: Path) -> dict[str, str]:
    shutil.rmtree(out, ignore_errors=True)
    path, overrides = write(out / "data"), [f"rounds={rounds}", f"cache={cache}"]
    scenario = load_scenario(path, overrides=overrides)
    commands, start = set_up(scenario, out, cache), time.monotonic()
    seen = watch(commands, out)
    seconds = time.monotonic() - start
    simulate: list[str | Path] = [BIN / "tada-sim", "run", path, "--out", out / "simulated"]
    simulate += [f"--set={override}" for override in overrides]
    subprocess.run(simulate, check=True, stdout=subprocess.DEVNULL, env=os.environ | ONE_THREAD)
    for site in scenario.sites:
        deployed, simulated = (
            (folder / site.name / "predictions.csv").read_bytes()
            for folder in (out, out / "simulated/sites")
        )
        if deployed != simulated:
            sys.exit(f"The predictions of {site.name} differ from the simulator's.")
    first, last = (seen.memory[pick(seen.memory)].values() for pick in (min, max))
    coordinator, *sites = (resident for resident, _ in last)
    together = [f"{sum(shared for _, shared in sizes) / 1e3:.1f} GB" for sizes in (first, last)]
    return {
        "Whole run": f"{seconds:.0f} s for {rounds} rounds",
        "Median round": f"{seen.round_seconds:.1f} s",
        "The coordinator's memory": f"{coordinator / 1e3:.1f} GB",
        "The largest site's memory": f"{max(sites) / 1e3:.1f} GB",
        "All together, with shared libraries counted once": together[1],
        "The same, after the first round": together[0],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--cache", type=Path, help="A feature cache to share. Default: OUT/cache.")
    parser.add_argument("--sites", type=int, default=20, help="How many have synthetic tiles.")
    given = parser.parse_args()
    out, cache = given.out.absolute(), (given.cache or given.out / "cache").absolute()
    tiles = partial(write_sites, sites=given.sites, images=80)
    runs = {
        "[`colon`](accuracy.md#the-scenarios), 4 sites": (
            "colon",
            partial(make_scenario, "colon", 0),
            31,
        ),
        f"{given.sites} sites with synthetic tiles and a tiny model": (
            f"tiny-{given.sites}",
            tiles,
            11,
        ),
    }
    columns = {
        title: kept(out / f"{name}.json", partial(measure, write, rounds, out / name, cache))
        for title, (name, write, rounds) in runs.items()
        if name != "colon" or not lacking(name)
    }
    lines = [[key, *(found[key] for found in columns.values())] for key in [*columns.values()][-1]]
    publish("coordinator.md", "deployment", markdown(["", *columns], lines))


if __name__ == "__main__":
    main()
