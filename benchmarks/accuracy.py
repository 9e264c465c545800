"""The tables of docs/accuracy.md, on the scenarios and real images beside the project.

    python benchmarks/accuracy.py --out runs/bench

The default table goes through the simulator, with masks and each site's policy. The others call the
sites' learners directly, which skips messages and reports. Each result is kept in OUT as soon as it
is measured, so an interrupted benchmark goes on, and all runs share one feature cache.
"""

import json
import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from statistics import mean
from typing import Any

from cases import Case, case
from direct import Bench, arguments, print_table, recipe_for, run, scores
from scenarios import FIVE_LABELS, NAMES, SHARED, kept, make_scenario, read_csv

from tada_sim.run import simulate

WITH_CHECKPOINT = ("blood", "tb", "glaucoma", "retina", "stain", "slides")
SEVERAL_SITES = ("blood", "glaucoma", "grades", "colon", "lung", "slides", "stain")


@dataclass(frozen=True)
class Variant:
    """A row of a table.

    Attributes:
        data: "given", "all labels", "pooled", "alone", "checkpoint" or "checkpoint alone".
        devices: The sites take these in turn.
    """

    name: str
    overrides: tuple[str, ...] = ()
    data: str = "given"
    devices: tuple[str, ...] = ("auto",)


def methods(*names: str, data: str = "given") -> list[Variant]:
    return [Variant(name, (f"method={name}",), data) for name in names]


AUTO, SIMULATED = Variant("auto"), Variant("auto, simulated")
TABLES: dict[str, tuple[Sequence[str], Sequence[Variant]]] = {
    "default": (NAMES, [SIMULATED]),
    "baselines": (NAMES + FIVE_LABELS, [*methods("source-only", "probe"), AUTO]),
    "papers": (NAMES, methods("shot", "ucda", "tada")),
    "ceiling": (NAMES, [Variant("auto, all labels", data="all labels")]),
    "federation": (
        SEVERAL_SITES,
        [Variant("alone", data="alone"), AUTO, Variant("pooled", data="pooled")],
    ),
    "ablation": (
        NAMES,
        [
            AUTO,
            Variant("no matching of moments", ("losses.cross_domain=0",)),
            Variant("no self-training", ("losses.pseudo_label=0",)),
            Variant("no Laplace weights", ("pseudo_labels.laplace=false",)),
            Variant("no noise", ("package.noise=0", "method_options.noise=0")),
        ],
    ),
    "ordered": (
        ("retina", "grades"),
        [AUTO, Variant("ordered", ("ordered=[grade0, grade1, grade2, grade3, grade4]",))],
    ),
    "checkpoints": (
        WITH_CHECKPOINT,
        [
            *methods("source-only", "adabn", "tent", "auto", data="checkpoint"),
            Variant("auto, without the source's images", data="checkpoint alone"),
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
}
SCORES = {
    "default": ("macro_f1", "balanced_accuracy", "calibration_error", "review"),
    "baselines": ("macro_f1", "calibration_error", "review"),
    "ordered": ("macro_f1", "kappa", "far_off"),
}


def simulated(bench: Bench, name: str, seed: int) -> dict[str, float]:
    folder = bench.out / "scenarios" / f"{name}-{seed}"
    path, overrides = make_scenario(name, seed, folder), [f"cache={bench.cache}"]
    after = simulate(path, folder / "run", seed=seed, overrides=overrides)["after"]
    rows = [row for file in folder.glob("run/sites/*/predictions.csv") for row in read_csv(file)]
    flagged = [row["review"] == "true" for row in rows if row["split"] == "test"]
    shutil.rmtree(folder / "run")
    return {key: after[key] for key in SCORES["default"][:-1]} | {"review": 100 * mean(flagged)}


def checkpoint(bench: Bench, name: str, sites: Case) -> str:
    """The settings for a ResNet-18 that was fine-tuned whole on the scenario's source."""
    source = "slides" if name == "stain" else name
    if not (path := bench.out / f"{source}.pt").exists():
        folder = make_scenario(source, 0, bench.out / "scenarios" / f"{source}-0").parent
        script = SHARED / "scenarios" / "checkpoint.py"
        subprocess.run([sys.executable, script, "train", folder, path], check=True)
    classes = sorted({str(sample.label) for sample in sites.source})
    model = {"backbone": "resnet18.a1_in1k", "checkpoint": str(path), "classes": classes}
    return f"model={json.dumps(model | {'size': 112})}"


def measure(bench: Bench, variant: Variant, name: str, seed: int) -> dict[str, Any]:
    if variant == SIMULATED:
        return simulated(bench, name, seed)
    sites, overrides = case(name, seed, bench.out / "images"), list(variant.overrides)
    if variant.data.startswith("checkpoint"):
        overrides.append(checkpoint(bench, name, sites))
    sites = {
        "all labels": sites.fully_labelled(),
        "pooled": sites.pooled(),
        "checkpoint alone": replace(sites, source=[]),
    }.get(variant.data, sites)
    recipe = recipe_for(sites, seed, overrides)
    learners = bench.learners(sites, recipe, variant.devices)
    return scores(sites, run(sites, learners, recipe, alone=variant.data == "alone"))


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=[*TABLES])
    parser.add_argument("--without", nargs="+", default=(), metavar="ROW", help="rows to skip")
    options = parser.parse_args()
    bench = Bench.of(options)
    for table in options.tables:
        names, every = TABLES[table]
        variants = [variant for variant in every if variant.name not in options.without]
        seeds = options.seeds[:1] if table == "checkpoints" else options.seeds
        found = {
            (variant, name, seed): kept(
                bench.out / "results" / f"{name} {seed} {variant.name} {variant.data}.json",
                partial(measure, bench, variant, name, seed),
            )
            for seed in seeds
            for name in names
            for variant in variants
        }
        for score in SCORES.get(table, ("macro_f1",)):
            rows = {
                v.name: [mean(found[v, n, s][score] for s in seeds) for n in names]
                for v in variants
            }
            print_table(f"{table}: {score}", names, rows)


if __name__ == "__main__":
    main()
