"""The tables of docs/accuracy.md, on the scenarios and real images beside the project.

    python benchmarks/accuracy.py --out runs/bench

The default table goes through the simulator, with masks and each site's policy. The others call the
sites' learners directly, which skips messages and reports. Each result is kept in OUT as soon as it
is measured, so an interrupted benchmark goes on, and all runs share one feature cache.
"""

import argparse
import csv
import hashlib
import shutil
from collections.abc import Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import cycle
from multiprocessing import get_context
from pathlib import Path
from statistics import mean, pstdev

import numpy as np
import torch
import yaml
from filelock import FileLock
from scenarios import NAMES, kept, make_scenario, read_csv
from scoring import test_scores

from tada.adaptation.learner import Learner
from tada.adaptation.task import initial_state
from tada.data import read_samples
from tada.federation.updates import aggregate
from tada.package.file import Package
from tada.runtime.files import write_whole
from tada.tasks.preparing import prepare
from tada_sim.run import simulate
from tada_sim.scenario import Scenario, load_scenario

LOSSES = (
    *("pseudo_label", "entropy", "diversity", "consistency", "contrastive"),
    *("cross_domain", "cross_class", "history"),
)
WHOLE_NETWORK = (
    "model={backbone: resnet18.a1_in1k, size: 64, centred: false}",
    "training={depth: all, epochs: 1, batch_size: 32, learning_rate: 0.001, "
    "backbone_learning_rate: 0.0001}",
    "rounds=6",
)


@dataclass(frozen=True)
class Variant:
    """A row of a table. ``data`` is "given", "all labels", "pooled" or "alone"."""

    name: str
    overrides: tuple[str, ...] = ()
    data: str = "given"
    shots: int | None = None
    devices: tuple[str, ...] = ("auto",)
    """The sites take these in turn."""


AUTO, SIMULATED = Variant("auto"), Variant("auto, simulated")
METHODS = [Variant(m, (f"method={m}",)) for m in ("source-only", "probe", "shot", "ucda", "tada")]
TABLES: dict[str, tuple[Sequence[str], Sequence[Variant]]] = {
    "default": (NAMES, [SIMULATED]),
    "methods": (NAMES, [*METHODS, AUTO, Variant("auto, all labels", data="all labels")]),
    "federation": (
        ("colon", "lung"),
        [Variant("alone", data="alone"), AUTO, Variant("pooled", data="pooled")],
    ),
    "shots": (
        ("skin", "colon"),
        [Variant(f"{v.name}, 5 shots", v.overrides, shots=5) for v in (*METHODS[1:], AUTO)],
    ),
    "ablation": (
        ("skin", "colon", "slides"),
        [
            AUTO,
            *(Variant(f"no {term}", (f"losses.{term}=0",)) for term in LOSSES),
            Variant("no Laplace weights", ("pseudo_labels.laplace=false",)),
            Variant("no two-model filter", ("pseudo_labels.threshold=0",)),
            Variant("no projection", ("package.projection=false",)),
            Variant("no gradient steps", ("training.steps=0",)),
            Variant("no metric", ("pseudo_labels.metric=false",)),
            Variant("no smoothing", ("pseudo_labels.smoothing=0",)),
            Variant("no guard", ("guard=false",)),
        ],
    ),
    "arithmetic": (
        NAMES,
        [
            AUTO,
            Variant("float32", devices=("cpu",)),
            Variant("every second site float32", devices=("auto", "cpu")),
            Variant("int8", devices=("cpu-int8",)),
            Variant("every second site int8", devices=("cpu-int8", "auto")),
        ],
    ),
    "depth": (
        ("skin",),
        [Variant(f"{m}, ResNet-18", (f"method={m}", *WHOLE_NETWORK)) for m in ("ucda", "tada")],
    ),
}


def make(name: str, seed: int, variant: Variant, folder: Path) -> None:
    """Write the scenario, with its sites' tables changed as the variant says."""
    make_scenario(name, seed, folder, variant.shots)
    scenario = yaml.safe_load((folder / "scenario.yaml").read_text())
    tables = {site["data"]: read_csv(folder / site["data"]) for site in scenario["sites"]}
    if variant.data == "all labels":
        truth = {row["path"]: row["label"] for row in read_csv(folder / "truth.csv")}
        tables = {k: [r | {"label": truth[r["path"]]} for r in v] for k, v in tables.items()}
    if variant.data == "pooled":
        scenario["sites"] = [{"name": "pooled", "data": "pooled.csv"}]
        tables = {"pooled.csv": [row for rows in tables.values() for row in rows]}
    for table, rows in tables.items():
        with (folder / table).open("w", newline="") as file:
            writer = csv.DictWriter(file, list(rows[0]))
            writer.writeheader()
            writer.writerows(rows)
    write_whole(folder / "scenario.yaml", yaml.safe_dump(scenario))


def errors_caught(folder: Path, run: Path) -> float:
    """The percentage of the test errors that are among the most uncertain fifth of the images."""
    truth = {row["path"]: row["label"] for row in read_csv(folder / "truth.csv")}
    rows = [row for path in run.glob("sites/*/predictions.csv") for row in read_csv(path)]
    rows = sorted((r for r in rows if r["split"] == "test"), key=lambda r: -float(r["uncertainty"]))
    wrong = [row["label"] != truth[row["path"]] for row in rows]
    return 100 * sum(wrong[: len(rows) // 5]) / sum(wrong) if any(wrong) else 100


def simulated(path: Path, seed: int, overrides: list[str]) -> dict[str, float]:
    after = simulate(path, path.parent / "run", seed=seed, overrides=overrides)["after"]
    scores = {key: after[key] for key in ("macro_f1", "balanced_accuracy", "calibration_error")}
    scores["caught"] = errors_caught(path.parent, path.parent / "run")
    shutil.rmtree(path.parent / "run")
    return scores


def package_for(scenario: Scenario, out: Path, cache: Path) -> Package:
    """The scenario's package. Its source is the same for every seed, so it is made once."""
    terms = scenario.model_dump_json(include={"name", "model", "package"})
    path = out / "packages" / hashlib.sha256(terms.encode()).hexdigest()[:16]
    if path.exists():
        return Package.load(path)
    assert scenario.source
    return prepare(read_samples(scenario.source), scenario, path, cache=cache)


def direct(scenario: Scenario, package: Package, cache: Path, variant: Variant) -> dict[str, float]:
    sites = [read_samples(site) for site in scenario.sites]
    labels = (s.label for site in sites for s in site if s.label and s.split == "train")
    classes, state = package.taxonomy.classes(labels), None
    learners = [
        Learner(package, site, scenario, classes, cache=cache, device=device)
        for site, device in zip(sites, cycle(variant.devices))
    ]
    if scenario.federates and len(sites) > 1 and variant.data != "alone":
        state = initial_state(package, classes, scenario)
        for round in range(1, scenario.rounds + 1):
            sent = [learner.train(state, round).summands() for learner in learners]
            state = aggregate(state, {k: np.sum([s[k] for s in sent], axis=0) for k in sent[0]})
    answers = [label for learner in learners for label in learner.finish(state).after.labels]
    return test_scores([sample for site in sites for sample in site], answers)


def measure(job: tuple[Variant, str, int], out: Path, cache: Path) -> dict[str, float]:
    variant, name, seed = job
    path = out / "scenarios" / f"{name} {seed} {variant.data} {variant.shots}" / "scenario.yaml"

    def run() -> dict[str, float]:
        with FileLock(f"{path.parent}.lock"):
            if not (path.parent / "made").exists():
                make(name, seed, variant, path.parent)
                (path.parent / "made").touch()
        if variant == SIMULATED:
            return simulated(path, seed, [f"cache={cache}"])
        scenario = load_scenario(path, seed=seed, overrides=variant.overrides)
        return direct(scenario, package_for(scenario, out, cache), cache, variant)

    return kept(out / "results" / f"{name} {seed} {variant.name}.json", run)


def print_table(title: str, names: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    lines = [[title, *(f"`{name}`" for name in names)], ["---"] * (len(names) + 1), *rows]
    print("\n".join(f"| {' | '.join(line)} |" for line in lines), end="\n\n", flush=True)


def spread(results: Sequence[dict[str, float]], score: str) -> str:
    values = [result[score] for result in results]
    return f"{mean(values):.1f}" + (f" ± {pstdev(values):.1f}" if len(values) > 1 else "")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--cache", type=Path, help="the feature cache; by default OUT/cache")
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=[*TABLES])
    parser.add_argument("--seeds", nargs="+", type=int, default=range(5))
    parser.add_argument("--workers", type=int, default=2, help="runs at once, one thread each")
    options = parser.parse_args()
    out = options.out.absolute()
    run = partial(measure, out=out, cache=(options.cache or out / "cache").absolute())
    with ProcessPoolExecutor(
        options.workers, get_context("spawn"), torch.set_num_threads, (1,)
    ) as pool:
        for table in options.tables:
            names, variants = TABLES[table]
            seeds = options.seeds[:1] if table == "depth" else options.seeds
            jobs = [
                (variant, name, seed) for seed in seeds for variant in variants for name in names
            ]
            found = dict(zip(jobs, pool.map(run, jobs), strict=True))
            scores = ["macro_f1"]
            scores += ["balanced_accuracy"] * (table in ("default", "depth"))
            scores += ["calibration_error", "caught"] * (table == "default")
            for score in scores:
                rows = (
                    [v.name, *(spread([found[v, n, s] for s in seeds], score) for n in names)]
                    for v in variants
                )
                print_table(f"{table}: {score}", names, rows)


if __name__ == "__main__":
    main()
