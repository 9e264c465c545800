"""The tables of docs/nuclei-method.md, on CoNSeP's patches.

    python benchmarks/nuclei.py --out runs/bench

`auto` goes through the simulator, with masks and each site's policy. The others call the sites'
learners directly. A site has only 7 training fields and the source 14, so all patient floors are 1.
The seed deals the fields and draws the annotated nuclei; the source is always trained with seed 0.
"""

import json
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from pathlib import Path
from statistics import mean
from typing import Any

import numpy as np
from data_sets import ROOT
from direct import Bench, arguments
from nuclei_sites import STRENGTHS, write_scenarios
from published import markdown, publish
from results import digest, kept, lock, shared_out
from torch import Tensor

from tada.adaptation.learner import Learner
from tada.adaptation.task import initial_state
from tada.data import read_samples
from tada.federation.updates import aggregate
from tada.package.file import Package
from tada.tasks.nuclei.metrics import Matches
from tada.tasks.nuclei.model import frozen_network
from tada.tasks.preparing import prepare
from tada_sim.folders import source_samples
from tada_sim.run import simulate
from tada_sim.scenario import load_scenario

SCORES = {
    **{"binary_pq": "Binary PQ", "mf1": "mF1", "mf1_new": "mF1, new"},
    **{"mpq": "mPQ", "mpq_new": "mPQ, new"},
}
SEEDS, REMEMBERED_PASSES = (0, 1, 2), 600
SOURCE, AUTO, ALONE = "`source-only`", "`auto`", "Each site alone"
MATCHED, UNMATCHED = "nuclei.match_stain=true", "nuclei.match_stain=false"

Rows = dict[str, tuple[str, ...]]
"""By title: the scenario (`few`, `all` or `unshifted`), and its overrides."""

BASELINES: Rows = {
    "`sup-only`": ("few", "method=sup-only"),
    "`sup-only`, 100 steps at a rate of 0.01": (
        *("few", "method=sup-only", "training={steps: 100, learning_rate: 0.01}"),
    ),
    "`sup-only`, stain matched": ("few", "method=sup-only", MATCHED),
    "`probe`": ("few", "method=probe"),
    "`probe`, stain matched": ("few", "method=probe", MATCHED),
    "`auto`, all nuclei annotated": ("all",),
}
ABLATIONS: Rows = {
    "No stain matching": ("few", UNMATCHED),
    ALONE: ("few",),
    "No Laplace weights": ("few", "pseudo_labels.laplace=false"),
    "No pseudo-label, entropy, diversity and Dice terms": (
        *("few", "losses={pseudo_label: 0, entropy: 0, diversity: 0, dice: 0}"),
    ),
    "No cross-domain": ("few", "losses.cross_domain=0"),
    "No cross-class": ("few", "losses.cross_class=0"),
    "No history": ("few", "losses.history=0"),
    "No gradient steps": ("few", "training.steps=0"),
    "`tada`": ("few", "method=tada"),
    "`ucda`": ("few", "method=ucda"),
    "Sites whose stain is not changed": ("unshifted",),
    "The same, with no stain matching": ("unshifted", UNMATCHED),
}


def measure(bench: Bench, seed: int, rows: Rows) -> dict[str, dict[str, float]]:
    """The scores of the source's model, of `auto`, and of ``rows``."""
    folder, path = bench.out / f"nuclei/{seed}", bench.out / "packages" / digest(ROOT / "shared")

    @cache
    def ready() -> dict[str, Path]:
        few, every = write_scenarios(folder / "data", seed)
        unshifted, _ = write_scenarios(folder / "unshifted", seed, np.ones_like(STRENGTHS))
        with lock(package := path / "nuclei"):
            if not package.exists():
                source = load_scenario(few, seed=0)
                prepare(source_samples(source), source.recipe(), package, cache=bench.cache)
        return {"few": few, "all": every, "unshifted": unshifted, "package": package}

    def simulated() -> dict[str, dict[str, float]]:
        prepared, start = f"prepared={json.dumps(str(ready()['package']))}", time.process_time()
        run = simulate(ready()["few"], folder / "run", overrides=[prepared])
        before, after = ({key: run[when][key] for key in SCORES} for when in ("before", "after"))
        return {SOURCE: before, AUTO: after | {"cpu_seconds": time.process_time() - start}}

    @cache
    def remembering() -> Package:
        return stack.enter_context(remembered(Package.load(ready()["package"])))

    def called(title: str) -> dict[str, float]:
        name, *overrides = rows[title]
        found = direct(remembering(), ready()[name], overrides, alone=title == ALONE)
        return {key: found[key] for key in SCORES}

    found = kept(folder / "auto.json", simulated)
    with ExitStack() as stack:
        return found | {row: kept(folder / f"{row}.json", partial(called, row)) for row in rows}


def main() -> None:
    options = arguments(__doc__).parse_args()
    bench, seeds = Bench.of(options), options.seeds or SEEDS
    jobs = {
        str(s): partial(measure, bench, s, BASELINES | ABLATIONS if s == seeds[0] else BASELINES)
        for s in seeds
    }
    runs = list(shared_out(bench.out / "nuclei", jobs).values())
    *baselines, ceiling = BASELINES
    lines = [
        [
            *(title, *(mean(run[title][key] for run in runs) for key in SCORES)),
            ", ".join(f"{run[title]['mf1']:.1f}" for run in runs),
        ]
        for title in (SOURCE, *baselines, AUTO, ceiling)
    ]
    text = markdown(["Method", *SCORES.values(), "mF1 of each seed"], lines)
    text += (
        "\n\nThe three sites' adaptation, with every prediction, takes "
        f"{mean(run[AUTO]['cpu_seconds'] for run in runs):.0f} CPU-seconds."
    )
    publish("nuclei-method.md", "nuclei", text, seeds=seeds)
    keys = list(SCORES)[:3]
    lines = [[title, *(runs[0][title][key] for key in keys)] for title in (AUTO, *ABLATIONS)]
    text = markdown(["", *(SCORES[key] for key in keys)], lines)
    publish("nuclei-method.md", "nuclei-ablation", text, seeds=seeds[:1])


def direct(
    package: Package, file: Path, overrides: Sequence[str], *, alone: bool = False
) -> dict[str, float]:
    """The scores of all sites' test images, each answered by its own site's model."""
    scenario, taxonomy = load_scenario(file, overrides=overrides), package.taxonomy
    scale, learners = package.preprocessing.scale, []
    for site in scenario.sites:
        samples = read_samples(site, known=taxonomy.known, scale=scale, masks=True)
        learners.append(Learner(package, samples, scenario, taxonomy.leaves))
    state = None
    if scenario.federates and not alone:
        state = initial_state(package, taxonomy.leaves, scenario)
        for round in range(1, scenario.rounds + 1):
            parts = [learner.train(state, round).summands() for learner in learners]
            state = aggregate(state, {k: np.sum([p[k] for p in parts], 0) for k in parts[0]})
    found = [learner.examine(learner.site_model(state)).matches for learner in learners]
    return Matches.pooled(found).scores(taxonomy.source)


@contextmanager
def remembered(package: Package) -> Iterator[Package]:
    """The network is frozen, so methods in a row can share its passes. That takes gigabytes."""
    body: Any = frozen_network(package, "auto").body
    forward, seen = body.forward, {}

    def remembering(pixels: Tensor) -> Any:
        key = hash(pixels.cpu().numpy().tobytes())
        if key not in seen:
            seen[key] = forward(pixels)
        if len(seen) > REMEMBERED_PASSES:
            del seen[next(iter(seen))]
        return seen[key]

    body.forward = remembering
    yield package
    body.forward = forward


if __name__ == "__main__":
    main()
