"""The tables of macro-F1 on the scenarios, for docs/accuracy.md and other pages.

    python benchmarks/accuracy.py --out runs/bench [--tables baselines ...]

The sites' learners are called directly, which skips messages and reports. Tables share their
packages and their common rows. Several processes can work through one OUT.
"""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from statistics import mean
from typing import Any, NamedTuple

import checkpoints
from cases import Case, case
from direct import Bench, arguments, recipe_for, run, scores
from published import REPORTING_SEEDS, markdown, publish
from results import kept, lock, shared_out
from scenarios import FIVE_LABELS, NAMES, at_hand

from tada.runtime.files import digest_of


@dataclass(frozen=True)
class Variant:
    """How a scenario is run.

    Attributes:
        data: "given", "pooled", "alone", "checkpoint" or "checkpoint alone".
        devices: The sites take these in turn.
    """

    overrides: tuple[str, ...] = ()
    data: str = "given"
    devices: tuple[str, ...] = ("auto",)


class Row(NamedTuple):
    title: str
    variant: Variant
    score: str = "macro_f1"


class Table(NamedTuple):
    cases: Sequence[str]
    rows: Sequence[Row]
    page: str = "accuracy.md"
    seeds: Sequence[int] = REPORTING_SEEDS


def methods(*names: str, data: str = "given") -> list[Row]:
    return [Row(f"`{n}`", Variant((f"method={n}",) * (n != "auto"), data)) for n in names]


def changed(title: str, *overrides: str) -> Row:
    return Row(title, Variant(overrides))


def calibration(*rows: Row) -> list[Row]:
    return [Row(f"Calibration error: {r.title}", r.variant, "calibration_error") for r in rows]


SOURCE, PROBE, AUTO = methods("source-only", "probe", "auto")
OWN = methods("source-only", "adabn", "tent", "auto", data="checkpoint")
OWN.append(Row("`auto`, without the source's images", Variant(data="checkpoint alone")))
ORDERED = changed("with `ordered`", "ordered=[grade0, grade1, grade2, grade3, grade4]")
GRADE_SCORES = {"macro_f1": "Macro-F1", "kappa": "Kappa", "far_off": "Two or more grades off"}
TADA = "method=tada", "method_options.centring=0"

TABLES = {
    "baselines": Table(
        NAMES,
        [
            *(SOURCE, PROBE, AUTO),
            *calibration(SOURCE, PROBE, AUTO),
            Row("Flagged for review: `auto`", AUTO.variant, "review"),
        ],
    ),
    "five-labels": Table(FIVE_LABELS, [PROBE, AUTO, *calibration(PROBE, AUTO)]),
    "ordered": Table(
        ("retina", "grades"),
        [
            Row(title + suffix, row.variant, score)
            for score, title in GRADE_SCORES.items()
            for suffix, row in (("", AUTO), (f", {ORDERED.title}", ORDERED))
        ],
    ),
    "checkpoints": Table(
        ("blood", "tb", "glaucoma", "retina", "stain", "slides"),
        [*OWN, *calibration(*OWN)],
        seeds=(0,),
    ),
    "federation": Table(
        ("blood", "glaucoma", "grades", "colon", "lung", "slides", "stain"),
        [Row("Alone", Variant(data="alone")), AUTO, Row("Pooled", Variant(data="pooled"))],
    ),
    "ablation": Table(
        NAMES,
        [
            AUTO,
            changed("No matching of moments", "losses.cross_domain=0"),
            changed("No self-training", "losses.pseudo_label=0"),
            changed("No Laplace weights", "pseudo_labels.laplace=false"),
            changed("No noise", "package.noise=0", "method_options.noise=0"),
        ],
    ),
    "papers": Table(
        NAMES,
        [
            SOURCE,
            changed("Matching alone: `losses.source: 0`, `centring: 0`", *TADA, "losses.source=0"),
            changed("With the source's loss: `centring: 0`", *TADA),
            changed("With the offset too: `tada`", "method=tada"),
            *methods("ucda", "shot", "auto"),
        ],
        page="papers.md",
        seeds=(0,),
    ),
    "arithmetic": Table(
        NAMES,
        [
            Row("bfloat16", AUTO.variant),
            Row("float32", Variant(devices=("cpu",))),
            Row("8 bits", Variant(devices=("cpu-int8",))),
            Row("8 bits and half blocks", Variant(devices=("cpu-int8-half",))),
            Row("Sites take turns", Variant(devices=("cpu-int8-half", "auto", "cpu-int8", "cpu"))),
        ],
        page="speed.md",
        seeds=(0, 1),
    ),
}


def with_checkpoint(bench: Bench, name: str, sites: Case) -> tuple[str, str]:
    """The settings for a network that was fine-tuned whole on the source, and its digest."""
    path = bench.out / f"{'slides' if name == 'stain' else name}.pt"
    with lock(path):
        if not path.exists():
            checkpoints.train(sites.source, path)
    classes = sorted({str(sample.label) for sample in sites.source})
    model = {"backbone": checkpoints.BACKBONE, "size": checkpoints.SIZE, "classes": classes}
    return f"model={json.dumps(model | {'checkpoint': str(path)})}", digest_of(path)


def measure(bench: Bench, sites: Case, seed: int, variant: Variant) -> dict[str, Any]:
    if variant.data == "pooled":
        sites = sites.pooled()
    elif variant.data == "checkpoint alone":
        sites = replace(sites, source=[])
    recipe = recipe_for(sites, seed, variant.overrides)
    learners = bench.learners(sites, recipe, variant.devices)
    return scores(sites, run(sites, learners, recipe, alone=variant.data == "alone"))


def column(bench: Bench, rows: Sequence[Row], name: str, seed: int) -> list[float]:
    """One process does all of a scenario's rows, while it has the package in memory."""
    sites, found = case(name, seed, bench.out / "images"), []
    for _, variant, score in rows:
        terms = repr(variant)
        if variant.data.startswith("checkpoint"):
            model, weights = with_checkpoint(bench, name, sites)
            variant, terms = (
                replace(variant, overrides=(*variant.overrides, model)),
                terms + weights,
            )
        key = hashlib.sha256(terms.encode()).hexdigest()[:12]
        path = bench.out / "results" / f"{name} {seed} {key}.json"
        found.append(kept(path, partial(measure, bench, sites, seed, variant))[score])
    return found


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=[*TABLES])
    parser.add_argument("--cases", nargs="+", metavar="NAME", help="only print these columns")
    options = parser.parse_args()
    bench = Bench.of(options)
    for title in options.tables:
        table = TABLES[title]
        names, seeds = at_hand(options.cases or table.cases), options.seeds or table.seeds
        if not names:
            continue
        jobs = {f"{n} {s}": partial(column, bench, table.rows, n, s) for s in seeds for n in names}
        found, lines = shared_out(bench.out / "results", jobs), []
        for place, row in enumerate(table.rows):
            cells = [mean(found[f"{name} {seed}"][place] for seed in seeds) for name in names]
            lines.append([row.title, *cells, mean(cells)])
        text = markdown(["", *(f"`{name}`" for name in names), "Mean"], lines)
        if options.cases:
            print(f"{title}:\n\n{text}\n", flush=True)
        else:
            publish(table.page, title, text, seeds=seeds)


if __name__ == "__main__":
    main()
