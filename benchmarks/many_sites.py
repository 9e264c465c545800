"""Time and memory of a simulation with many sites, each a copy of one of a scenario's own.

    python benchmarks/many_sites.py SCENARIO.yaml --out DIR [--sites 100] [--images N] [--cache DIR]

The scenario's sites must be tables with a `path` column. Other options go to `tada-sim run`.
"""

import argparse
import csv
import json
import sys
from pathlib import Path

import numpy as np
from timing import BIN, cost_of

from tada.data.tables.spreadsheet import write_csv
from tada_client.outgoing.ledger import read_ledger
from tada_server.rounds.status import read_status
from tada_sim.scenario import load_scenario


def thinned(table: Path, out: Path, images: int, rng: np.random.Generator) -> Path:
    """A table of so many of the rows, which keeps the labelled training rows first."""
    with table.open(newline="", encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    rows = [rows[index] for index in rng.permutation(len(rows))]
    rows.sort(key=lambda row: not row.get("label") or row.get("split") == "test")
    kept = [row | {"path": str(table.parent / row["path"])} for row in rows[:images]]
    write_csv(out, list(kept[0]), (list(row.values()) for row in kept))
    return out


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenario", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--sites", type=int, default=100)
    parser.add_argument("--images", type=int, default=sys.maxsize, help="The most at a site.")
    parser.add_argument("--cache", type=Path, help="A feature cache to share. Default: OUT/cache.")
    options, passed_on = parser.parse_known_args()
    out, rng = options.out.absolute(), np.random.default_rng(0)
    scenario, sites = load_scenario(options.scenario), []
    for number in range(options.sites):
        name, original = f"site-{number + 1}", scenario.sites[number % len(scenario.sites)]
        table = thinned(original.data, out / f"tables/{name}.csv", options.images, rng)
        sites.append({"name": name, "data": str(table), "classes": original.classes})
    cache = (options.cache or out / "cache").absolute()
    values = scenario.model_dump(mode="json", exclude_unset=True)
    (path := out / "scenario.yaml").write_text(json.dumps(values | {"sites": sites}))
    cost = cost_of(BIN / "tada-sim", "run", path, "--out", out, f"--set=cache={cache}", *passed_on)

    status, results = read_status(out / "coordinator"), (out / "results.json").read_text()
    assert status and status.history
    assert all(len(round.sites) == options.sites for round in status.history)
    entries = read_ledger(out / "sites/site-1")
    assert sum(entry.kind == "shares" for entry in entries) >= len(status.history)
    sent = sum(entry.bytes for entry in entries if entry.round == 1)
    print(
        f"{options.sites} sites in each of {len(status.history)} masked rounds: "
        f"{cost.seconds:.0f} s, {cost.cpu_seconds:.0f} s of CPU, {cost.gigabytes:.2f} GB at most, "
        f"{sent:,} bytes a site and round, macro-F1 {json.loads(results)['after']['macro_f1']}"
    )


if __name__ == "__main__":
    main()
