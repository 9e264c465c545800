"""The tables of docs/nuclei-method.md, on the CoNSeP patches beside the project.

    python benchmarks/nuclei.py --seed 0 --out runs/nuclei-0

`auto` goes through the simulator, with masks and each site's policy. The others call the sites'
learners directly. A site has only 7 training fields and the source 14, so all patient floors are 1.
The seed deals the fields and draws the annotated nuclei; the source is always trained with seed 0.
"""

import argparse
import json
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from nuclei_sites import STRENGTHS, write_scenarios
from torch import Tensor

from tada.adaptation.learner import Learner
from tada.adaptation.task import initial_state
from tada.data import read_samples
from tada.federation.updates import aggregate
from tada.package.file import Package
from tada.runtime.files import write_whole
from tada.tasks.nuclei.metrics import Matches
from tada.tasks.nuclei.model import segmenter_of
from tada.tasks.preparing import prepare
from tada_sim.folders import source_samples
from tada_sim.run import simulate
from tada_sim.scenario import load_scenario

SCORES = ("binary_pq", "mf1", "mf1_new", "mpq", "mpq_new")
BASELINES = {
    "sup-only": ["method=sup-only"],
    "sup-only, to convergence": ["method=sup-only", "training={steps: 100, learning_rate: 0.01}"],
    "probe": ["method=probe"],
    "sup-only, stain matched": ["method=sup-only", "nuclei.match_stain=true"],
    "probe, stain matched": ["method=probe", "nuclei.match_stain=true"],
}
REMEMBERED_PASSES = 600
ABLATIONS = {
    "no Laplace weights": ["pseudo_labels.laplace=false"],
    "no pseudo-labels": ["losses={pseudo_label: 0, entropy: 0, diversity: 0, dice: 0}"],
    "no cross-domain": ["losses.cross_domain=0"],
    "no cross-class": ["losses.cross_class=0"],
    "no history": ["losses.history=0"],
    "no gradient steps": ["training.steps=0"],
    "tada": ["method=tada"],
    "ucda": ["method=ucda"],
    "no stain matching": ["nuclei.match_stain=false"],
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--package", type=Path, help="An earlier run's package.safetensors.")
    parser.add_argument("--ablation", action="store_true", help="Also take each part out in turn.")
    given = parser.parse_args()
    out = given.out.absolute()
    few, every = write_scenarios(out / "data", given.seed)
    path = (given.package or out / "package.safetensors").absolute()
    if not path.exists():
        source = load_scenario(few, seed=0)
        prepare(source_samples(source), source.recipe(), path, cache=out / "cache")
    results: dict[str, Any] = {"seed": given.seed, "patient_floor": 1}

    def record(name: str, scores: dict[str, Any], **more: float) -> None:
        results[name] = {key: round(scores[key], 2) for key in SCORES} | more
        write_whole(out / "results.json", json.dumps(results, indent=2) + "\n")
        print(f"{name:26}", *(f"{k} {v:5.1f}" for k, v in results[name].items()), flush=True)

    print("The patient floors are 1, since a site has only 7 training fields.")
    wall, cpu = time.monotonic(), time.process_time()
    run = simulate(few, out / "auto", overrides=[f"prepared={json.dumps(str(path))}"])
    wall, cpu = time.monotonic() - wall, time.process_time() - cpu
    record("auto", run["after"], seconds=round(wall), cpu_seconds=round(cpu))
    record("source-only", run["before"])

    package = Package.load(path)
    remember_features(package)
    for name, overrides in BASELINES.items():
        record(name, direct(package, few, overrides))
    record("all-labels", direct(package, every, []))
    if given.ablation:
        record("each site alone", direct(package, few, [], alone=True))
        for name, overrides in ABLATIONS.items():
            record(name, direct(package, few, overrides))
        unshifted, _ = write_scenarios(out / "unshifted", given.seed, np.ones_like(STRENGTHS))
        record("no shift", direct(package, unshifted, []))
        record("no shift, no matching", direct(package, unshifted, ["nuclei.match_stain=false"]))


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


def remember_features(package: Package) -> None:
    """The network is frozen, so methods in a row can share its passes. That takes gigabytes."""
    body: Any = segmenter_of(package, "auto").body
    forward, seen = body.forward, {}

    def remembering(pixels: Tensor) -> Any:
        key = hash(pixels.cpu().numpy().tobytes())
        if key not in seen:
            seen[key] = forward(pixels)
        if len(seen) > REMEMBERED_PASSES:
            del seen[next(iter(seen))]
        return seen[key]

    body.forward = remembering


if __name__ == "__main__":
    main()
