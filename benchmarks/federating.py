"""Sites' learners and policies in one process, for the benchmarks of findings and of bags."""

import argparse
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from tada.adaptation.learner import Learner
from tada.adaptation.task import initial_state
from tada.data import Sample
from tada.encoders.embedding import embed
from tada.encoders.encoder import Encoder, source_encoder
from tada.federation.privacy.settings import Privacy
from tada.federation.updates import aggregate
from tada.package.file import Package
from tada.recipe import ModelSettings, Recipe
from tada_client.outgoing.policy import Declining, Policy

MODEL = {"centred": False}


def arguments(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--cache", type=Path, required=True, help="A folder for the features.")
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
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


def features(samples: Sequence[Sample], cache: Path) -> np.ndarray:
    """What the baselines read: the same encoder's features."""
    return embed(_encoder(), samples, cache).features[0].numpy()


@cache
def _encoder() -> Encoder:
    return source_encoder(ModelSettings(centred=False), None, 0)[0].on("auto")
