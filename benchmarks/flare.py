"""TADA against FedAvg in NVIDIA FLARE's simulator, on the same sites, labels and backbone.

    python benchmarks/flare.py --out runs/bench/flare.json

The file gets the worst case over the scenarios of `f1_lead`, `fine_tuning` and `linear_head`.
Each scenario's figures are kept beside it, in NAME-details.json, and the same code does not measure
them again. It needs Linux, and pip's index for FLARE. docs/flare.md has the method.
"""

import argparse
import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import cache
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory
from typing import Any

from data_sets import ROOT, read_csv
from fedavg import tuning
from fedavg.environment import NVFLARE, make_environment
from fedavg.images import samples_of
from fedavg.plan import Plan
from fedavg.source import prepare_package, prepare_plan
from process_tree import tree_cost
from published import markdown, publish
from results import PACKAGES, digest
from scenarios import make_scenario
from scoring import test_scores
from timing import BIN

from tada.runtime.files import write_whole
from tada.runtime.offline import stay_offline
from tada_client.outgoing.ledger import LEDGER

SCENARIOS = {"colon": None, "blood": 5, "glaucoma": 5}
"""With the labels of each class at a site, where they are not the scenario's usual ones."""

RUNS = {
    "empty_cache": "TADA, empty cache",
    "fine_tuning": "FLARE, whole network",
    "warm_cache": "TADA, cached features",
    "linear_head": "FLARE, linear head, cached features",
    "linear_head_from_images": "FLARE, linear head, from images",
}
AGAINST = {"fine_tuning": "empty_cache", "linear_head": "warm_cache"}
TARGETS = {"f1_lead": 0, "fine_tuning": 10, "linear_head": 2}

Figures = dict[str, Any]
Runs = Mapping[str, Figures]


def run_tada(scenario: Path, seed: int, plan: Plan, run: str) -> Figures:
    """The first call on a scenario finds the sites' cache empty, and fills it."""
    folder = scenario.parent
    settings = [f"--set=prepared={folder / 'package.safetensors'}", f"--set=cache={folder}/cache"]
    options = [f"--out={folder / run}", f"--seed={seed}", *settings]
    cost = tree_cost([BIN / "tada-sim", "run", scenario, *options], _threads(processes=1))
    homes = [folder / run / "sites" / site for site in plan.tables]
    sent = [json.loads(x) for home in homes for x in (home / LEDGER).read_text().splitlines()]
    if not any(message["kind"] == "shares" for message in sent):
        raise SystemExit(f"The sums of {scenario} were not masked.")
    answers = [row["label"] for home in homes for row in read_csv(home / "predictions.csv")]
    return _figures(plan, answers, sum(message["bytes"] for message in sent)) | cost._asdict()


def run_flare(python: Path, name: str, plan: Plan, variant: str) -> dict[str, Figures]:
    settings = tuning.tuned(name, variant)
    job = plan.save(variant, settings)
    embedding = variant == "linear_head" and tree_cost(
        [python, "-m", "fedavg.images", job], _threads(processes=1)
    )
    cost = tree_cost([python, "-m", "fedavg.job", job], _threads(processes=len(plan.tables)))
    sites = [json.loads(plan.results(variant, site).read_text()) for site in plan.tables]
    answers = [answer for site in sites for answer in site["answers"]]
    figures = _figures(plan, answers, sum(site["bytes"] for site in sites)) | cost._asdict()
    runs = {variant: figures | {"settings": asdict(settings), "version": NVFLARE}}
    if embedding:
        runs["linear_head_from_images"] = figures | {
            "seconds": embedding.seconds + cost.seconds,
            "cpu_seconds": embedding.cpu_seconds + cost.cpu_seconds,
            "gigabytes": max(embedding.gigabytes, cost.gigabytes),
        }
    return runs


def compare(python: Path, name: str, seed: int, folder: Path) -> Runs:
    scenario = make_scenario(name, seed, folder, SCENARIOS[name])
    prepare_package(scenario, seed, folder / "package.safetensors")
    plan = prepare_plan(scenario, seed)
    runs = {}
    for variant, ours in AGAINST.items():
        print(f"{name}, seed {seed}: {RUNS[ours]}; then {RUNS[variant]}", flush=True)
        runs[ours] = run_tada(scenario, seed, plan, ours)
        runs |= run_flare(python, name, plan, variant)
    return runs


def margins(seeds: Sequence[Runs]) -> dict[str, float]:
    """One scenario's lead over FLARE's better variant, and how many times faster TADA is."""

    def average(run: str, figure: str) -> float:
        return mean(runs[run][figure] for runs in seeds)

    ours = min(average(run, "macro_f1") for run in AGAINST.values())
    return {"f1_lead": ours - max(average(run, "macro_f1") for run in AGAINST)} | {
        theirs: average(theirs, "seconds") / average(run, "seconds")
        for theirs, run in AGAINST.items()
    }


def worst_case(scenarios: Mapping[str, Sequence[Runs]]) -> dict[str, float]:
    return {key: min(margins(seeds)[key] for seeds in scenarios.values()) for key in TARGETS}


def tables(scenarios: Mapping[str, Sequence[Runs]]) -> str:
    leads = [[f"`{name}`", *margins(seeds).values()] for name, seeds in scenarios.items()]
    leads += [["Worst case", *worst_case(scenarios).values()], ["Target", *TARGETS.values()]]
    header = ["", "Lead in macro-F1", "Times as fast as the whole network", "As the linear head"]
    columns = ("macro_f1", "seconds", "cpu_seconds", "gigabytes")
    rows = [
        [
            f"`{name}`",
            title,
            *(float(mean(runs[run][column] for runs in seeds)) for column in columns),
            f"{mean(runs[run]['bytes'] for runs in seeds) / 1e6:,.2f}",
        ]
        for name, seeds in scenarios.items()
        for run, title in RUNS.items()
    ]
    titles = ["", "", "Macro-F1", "Seconds", "CPU seconds", "Peak GB", "MB that sites send"]
    return f"{markdown(header, leads)}\n\n{markdown(titles, rows)}"


def tune(work: Path) -> None:
    chosen = {}
    for name, shots in SCENARIOS.items():
        scenario = make_scenario(name, tuning.SEED, work / name, shots)
        chosen[name] = tuning.tune(prepare_plan(scenario, tuning.SEED))
        print(name, chosen[name], flush=True)
    write_whole(tuning.TUNED, json.dumps(chosen, indent=2) + "\n")


def measure(out: Path, seeds: Sequence[int], work: Path) -> None:
    record = out.with_name(f"{out.stem}-details.json")
    details = json.loads(record.read_bytes()) if record.exists() else {}
    code = digest(tuning.TUNED, *(ROOT / place for place in ("benchmarks", *PACKAGES.values())))
    details = details if details.get("code") == code else {"code": code}
    python = cache(lambda: make_environment(work / "environment"))
    for seed in seeds:
        for name in SCENARIOS:
            if (key := f"{name} {seed}") not in details:
                with TemporaryDirectory(dir=work) as folder:
                    details[key] = compare(python(), name, seed, Path(folder))
                write_whole(record, json.dumps(details, indent=2) + "\n")
    scenarios = {name: [details[f"{name} {seed}"] for seed in seeds] for name in SCENARIOS}
    write_whole(out, json.dumps(worst_case(scenarios), indent=2) + "\n")
    publish("flare.md", "flare", tables(scenarios), seeds=seeds)


def _figures(plan: Plan, answers: Sequence[str], sent: int) -> Figures:
    samples = [sample for table in plan.tables.values() for sample in samples_of(table)]
    return {"macro_f1": test_scores(samples, answers)["macro_f1"], "bytes": sent}


def _threads(processes: int) -> dict[str, str]:
    """Each side has all the cores, shared evenly by its processes that compute."""
    threads = str(max(1, len(os.sched_getaffinity(0)) // processes))
    return dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), threads)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    task = parser.add_mutually_exclusive_group(required=True)
    task.add_argument("--out", type=Path)
    task.add_argument("--tune", action="store_true", help="choose FedAvg's settings anew")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    options = parser.parse_args()
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    stay_offline()
    with TemporaryDirectory(prefix="tada-flare-") as work:
        if options.tune:
            tune(Path(work))
        else:
            measure(options.out, options.seeds, Path(work))


if __name__ == "__main__":
    main()
