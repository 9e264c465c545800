"""Time and memory of `tada-sim run` on `colon`: as it is, on Ray, and with copies of its sites.

python benchmarks/many_sites.py --out runs/bench/many-sites
"""

import argparse
import json
import shutil
from functools import partial
from pathlib import Path

from published import markdown, publish
from results import kept
from scenarios import make_scenario
from timing import BIN, Cost, cost_of

from tada_client.outgoing.ledger import read_ledger
from tada_server.rounds.status import read_status
from tada_sim.scenario import load_scenario


def with_copies(path: Path, count: int) -> Path:
    values = load_scenario(path).model_dump(mode="json", exclude_unset=True)
    originals = values["sites"]
    sites = [originals[n % len(originals)] | {"name": f"site-{n + 1}"} for n in range(count)]
    (copy := path.with_name("copies.yaml")).write_text(json.dumps(values | {"sites": sites}))
    return copy


def simulated(path: Path, out: Path, cache: Path, threads: int | None, *options: str) -> Cost:
    """Every site must be in every round, with masks."""
    shutil.rmtree(out, ignore_errors=True)
    words = "run", str(path), f"--out={out}", f"--set=cache={cache}", *options
    cost = cost_of(BIN / "tada-sim", *words, threads=threads)
    status, sites = read_status(out / "coordinator"), load_scenario(path).sites
    assert status and status.history
    assert all(len(round.sites) == len(sites) for round in status.history)
    shares = [entry for entry in read_ledger(out / "sites/site-1") if entry.kind == "shares"]
    assert len(shares) >= len(status.history)
    return cost


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--sites", type=int, default=100)
    parser.add_argument("--cache", type=Path, help="A feature cache to share. Default: OUT/cache.")
    given = parser.parse_args()
    out, cache = given.out.absolute(), (given.cache or given.out / "cache").absolute()
    four = make_scenario("colon", 0, out / "colon")

    def timed(name: str, path: Path, threads: int | None, *options: str) -> list[str]:
        measure = partial(simulated, path, out / name, cache, threads, *options)
        seconds, _, gigabytes = kept(out / f"{name}.json", measure)
        return [f"{seconds:.0f} s", f"{gigabytes:.1f} GB"]

    timed("filling the cache", four, None)
    rows = {
        "4": timed("local", four, None),
        "4, on one thread": timed("one", four, 1),
        "4, on [Ray](simulation.md#ray) workers of one thread": [
            *(timed("ray", four, 1, "--engine=ray", "--cpus=1")[0], ""),
        ],
        f"{given.sites} copies of those, on one thread": timed(
            f"copies-{given.sites}", with_copies(four, given.sites), 1
        ),
    }
    for file in (out / "one").glob("sites/*/predictions.csv"):
        assert file.read_bytes() == (out / "ray" / file.relative_to(out / "one")).read_bytes()
    text = markdown(["Sites", "Time", "Peak memory"], ([k, *cells] for k, cells in rows.items()))
    publish("speed.md", "many-sites", text)


if __name__ == "__main__":
    main()
