"""Sites' learners and policies in one process, for the benchmarks of findings and of bags."""

import argparse
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from published import markdown

from tada.adaptation.learner import Learner
from tada.adaptation.task import initial_state, task_for
from tada.data import Sample
from tada.encoders.embedding import embed
from tada.encoders.encoder import Encoder, source_encoder
from tada.federation.privacy.settings import Privacy
from tada.federation.updates import aggregate
from tada.package.file import Package
from tada.recipe import ModelSettings, Recipe
from tada.runtime.settings import validate
from tada_client.outgoing.policy import Declining, Policy
from tada_sim.audit.run import audit
from tada_sim.deal import write_table
from tada_sim.scenario import Scenario

MODEL = {"centred": False}


def arguments(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--cache", type=Path, required=True, help="A folder for the features.")
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    parser.add_argument("--audit", action="store_true", help="Measure leaks instead of accuracy.")
    return parser


def federated(
    package: Package, sites: Sequence[Sequence[Sample]], recipe: Recipe, cache: Path
) -> list[Any]:
    """Each site's predictions for its samples, after one round under the default policy."""
    labels = {label for site in sites for sample in site for label in sample.labels}
    classes = package.taxonomy.classes(labels)
    state, learners, sent = initial_state(package, classes, recipe), [], []
    for site in sites:
        policy = Policy(Privacy(), site, package.taxonomy.known, labels)
        withheld = policy.withheld_classes()
        learners.append(Learner(package, site, recipe, classes, cache=cache, withheld=withheld))
        try:
            sent.append(policy.update(learners[-1].train(state, 1), classes).arrays)
        except Declining:
            continue
    if sent := [summands for summands in sent if summands]:
        state = aggregate(state, {key: sum(each[key] for each in sent) for key in sent[0]})  # type: ignore[misc]
    return [learner.examine(learner.site_model(state), every=True) for learner in learners]


def audited(
    task: str,
    source: Sequence[Sample],
    sites: Sequence[Sequence[Sample]],
    seed: int,
    cache: Path,
    **settings: Any,
) -> dict[str, Any]:
    """What ``tada-sim audit --splits 1`` finds."""
    with TemporaryDirectory() as name:
        tables = [Path(name, f"{number}.csv") for number in range(len(sites) + 1)]
        for table, samples in zip(tables, (source, *sites), strict=True):
            write_table(table, *task_for(task).restated(samples))
        values: dict[str, Any] = {
            "source": {"data": tables[0]},
            "sites": [{"name": f"site-{table.stem}", "data": table} for table in tables[1:]],
            "classes": sorted({label for site in sites for s in site for label in s.labels}),
        }
        values |= {"task": task, "seed": seed, "model": MODEL, "cache": cache.absolute()}
        scenario = validate(Scenario, values | settings, place="benchmark")
        return audit(scenario, Path(name, "audit"), splits=1)


def leaks(audits: Mapping[tuple[str, str], Sequence[dict[str, Any]]]) -> str:
    """A table of the mean figures, from each row's title and group in several seeds' audits."""
    keys = "auc", "tpr_at_1pct_fpr"
    rows = [
        [title, *(f"{np.mean([run[group][key] for run in runs]):.3f}" for key in keys)]
        for (title, group), runs in audits.items()
    ]
    return markdown(["Membership of", "AUC", "TPR at 1% FPR"], rows)


def features(samples: Sequence[Sample], cache: Path) -> np.ndarray:
    """What the baselines read: the same encoder's features."""
    return embed(_encoder(), samples, cache).features[0].numpy()


@cache
def _encoder() -> Encoder:
    return source_encoder(ModelSettings(centred=False), None, 0)[0].on("auto")
