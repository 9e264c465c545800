"""Runs a scenario as separate commands on loopback, and measures its rounds and its memory.

    python benchmarks/deployment.py SCENARIO.yaml --out DIR [--rounds N] [--seed N] [--cache DIR]

It then runs the simulator on the same scenario, and compares the predictions. The scenario's
sites and source may have only `name` and `data`.
"""

import argparse
import json
import socket
import statistics
import subprocess
import sys
import time
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import psutil

from tada_server.status import read_status
from tada_sim.scenario import Scenario, load_scenario

BIN = Path(sys.executable).parent


def command(program: str, *words: object) -> list[str]:
    return [str(word) for word in (BIN / program, *words)]


def call(program: str, *words: object) -> None:
    subprocess.run(command(program, *words), check=True, stdout=subprocess.DEVNULL)


def set_up(scenario: Scenario, out: Path, cache: Path) -> dict[str, list[str]]:
    """Enrol the scenario's sites, and return the command that runs each party."""
    assert scenario.source is not None
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    fed, recipe = out / "coordinator", scenario.recipe().model_dump(mode="json")
    settings = [f"--set={key}={json.dumps(value)}" for key, value in recipe.items()]
    cached = f"--set=cache={cache}"
    call("tada-server", "init", fed, "--host", "127.0.0.1", "--port", port, cached, *settings)
    call("tada-server", "prepare", fed, "--data", scenario.source.data)
    commands = {"coordinator": command("tada-server", "run", fed)}
    for site in scenario.sites:
        home, kit = out / site.name, out / f"{site.name}.kit"
        call("tada-client", "init", home, "--name", site.name, "--data", site.data, cached)
        call("tada-server", "enroll", fed, home / "request.json", "--out", kit)
        call("tada-client", "join", kit, "--site", home / "config.yaml")
        commands[site.name] = command("tada-client", "--site", home / "config.yaml")
    return commands


def resident_mb(process: psutil.Process) -> float:
    return sum(each.memory_info().rss for each in (process, *process.children())) / 1e6


def watch(commands: dict[str, list[str]], out: Path) -> None:
    """Run the commands, and note the time and their memory as each round ends."""
    times: dict[int, float] = {}
    memory: dict[int, dict[str, float]] = {}
    processes = {
        name: psutil.Popen(words, stderr=subprocess.DEVNULL) for name, words in commands.items()
    }
    try:
        while all(process.poll() is None for process in processes.values()):
            status = read_status(out / "coordinator")
            if status and status.round and status.round not in times:
                with suppress(psutil.NoSuchProcess):
                    memory[status.round] = {k: resident_mb(p) for k, p in processes.items()}
                    times[status.round] = time.monotonic()
            time.sleep(0.03)
        for name, process in processes.items():
            if process.wait(timeout=600):
                sys.exit(f"{name} failed. See {out / name / 'logs'}.")
    finally:
        for process in processes.values():
            with suppress(psutil.NoSuchProcess):
                process.kill()
    seconds = [(times[b] - times[a]) / (b - a) for a, b in pairwise(times)]
    print(f"Median round: {statistics.median(seconds):.2f} s")
    for round in [number for number in memory if number == 1 or number % 10 == 0]:
        sizes = ", ".join(f"{name} {size:.0f}" for name, size in memory[round].items())
        print(f"MB resident after round {round}: {sizes}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenario", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--rounds", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cache", type=Path, help="A feature cache to share. Default: OUT/cache.")
    arguments = parser.parse_args()
    out = arguments.out.absolute()
    cache = (arguments.cache or out / "cache").absolute()
    overrides = [f"rounds={arguments.rounds}", f"seed={arguments.seed}", f"cache={cache}"]
    scenario = load_scenario(arguments.scenario, overrides=overrides)

    watch(set_up(scenario, out, cache), out)
    options = [f"--set={override}" for override in overrides]
    call("tada-sim", "run", arguments.scenario, "--out", out / "simulated", *options)
    for site in scenario.sites:
        deployed, simulated = (
            (folder / site.name / "predictions.csv").read_bytes()
            for folder in (out, out / "simulated/sites")
        )
        if deployed != simulated:
            sys.exit(f"The predictions of {site.name} differ from the simulator's.")
    print("Every site's predictions.csv equals the simulator's, byte for byte.")


if __name__ == "__main__":
    main()
