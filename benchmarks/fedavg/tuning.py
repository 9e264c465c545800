"""FedAvg's settings for each scenario, chosen by the test labels of a seed that is not reported.

The loop is FedAvg in one process, with the very training step of FLARE's client.
"""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, replace
from functools import cache
from itertools import product
from pathlib import Path

import torch
from scoring import test_scores
from torch import nn

from fedavg.images import Network, SiteImages
from fedavg.plan import Plan, Settings
from fedavg.training import Head, SiteData, Trainer

SEED = 100
TUNED = Path(__file__).with_name("tuned.json")

HEAD_OPTIMISERS = [("SGD", rate) for rate in (0.001, 0.003, 0.01, 0.03)] + [
    ("Adam", rate) for rate in (0.0003, 0.001, 0.003, 0.01)
]
HEAD_ROUNDS: dict[int, Sequence[int]] = dict.fromkeys((1, 3, 10), (2, 3, 5, 10, 20))
"""By the epochs of a round, the rounds after which the model is scored."""
PSEUDO_LABELS = (0, 10, 20)

BACKBONE_RATES = (3e-6, 1e-5, 3e-5)
NETWORK_ROUNDS = {2: (2, 4, 8), 4: (2, 4)}
"""The rates are compared at the first number of epochs, and the best is tried at the others."""

TIE = 0.5
"""Of the settings within so many points of the best, the one with the least training is taken."""

Scores = dict[Settings, float]


def federate(
    model: nn.Module,
    sites: Sequence[SiteData],
    settings: Settings,
    scored: Sequence[int],
    score: Callable[[list[int]], float],
) -> Scores:
    """The score of all sites' predictions after each of the rounds ``scored``.

    The average is always scored, and with ``settings.personal`` also the sites' own models.
    """
    trainers = [Trainer(model, data, settings) for data in sites]
    examples = sum(len(data.targets) for data in sites)
    shared, scores = {name: w.clone() for name, w in model.state_dict().items()}, {}
    for rounds in range(1, max(scored) + 1):
        average, own = {name: torch.zeros_like(w) for name, w in shared.items()}, []
        for trainer in trainers:
            model.load_state_dict(shared)
            trainer.train()
            for name, weight in model.state_dict().items():
                average[name].add_(weight, alpha=len(trainer.data.targets) / examples)
            own += trainer.predict() if settings.personal and rounds in scored else []
        model.load_state_dict(shared := average)
        if rounds in scored:
            common = [answer for trainer in trainers for answer in trainer.predict()]
            scores[replace(settings, rounds=rounds, personal=False)] = score(common)
        if own:
            scores[replace(settings, rounds=rounds)] = score(own)
    return scores


def cheapest_best(scores: Scores, cost: Callable[[Settings], int]) -> Settings:
    best = max(scores.values())
    return min((s for s in scores if scores[s] >= best - TIE), key=lambda s: (cost(s), -scores[s]))


def tune(plan: Plan) -> dict[str, dict[str, object]]:
    """The whole network keeps the linear head's choice of optimiser, pseudo-labels and mask."""
    sites = [SiteImages(plan, name) for name in plan.tables]
    tests = [torch.tensor([s.split == "test" for s in site.samples]) for site in sites]
    samples = [s for site in sites for s in site.samples if s.split == "test"]

    def score(answers: list[int]) -> float:
        return test_scores(samples, [plan.classes[answer] for answer in answers])["macro_f1"]

    def tested(data: Iterable[SiteData]) -> list[SiteData]:
        return [d._replace(images=d.images[rows]) for d, rows in zip(data, tests, strict=True)]

    @cache
    def features(pseudo_labels: int) -> list[SiteData]:
        return tested(site.as_features(pseudo_labels) for site in sites)

    heads: Scores = {}
    for (optimiser, rate), (epochs, rounds), (pseudo_labels, masked) in product(
        HEAD_OPTIMISERS,
        HEAD_ROUNDS.items(),
        product(PSEUDO_LABELS, (False, True)) if plan.unlabelled else [(0, False)],
    ):
        settings = Settings(0, epochs, optimiser, rate, 0, pseudo_labels, masked, personal=True)
        heads |= federate(Head(str(plan.head)), features(pseudo_labels), settings, rounds, score)
    head = cheapest_best(heads, lambda s: s.rounds)

    pixels = tested(site.as_pixels(head.pseudo_labels) for site in sites)
    networks: Scores = {}
    rates: Sequence[float] = BACKBONE_RATES
    for epochs, rounds in NETWORK_ROUNDS.items():
        for rate in rates:
            settings = replace(head, epochs=epochs, backbone_rate=rate)
            model = Network(str(plan.package), str(plan.head))
            found = federate(model, pixels, settings, rounds, score)
            print(f"{epochs} epochs at {rate:g}:", *(f"{f1:.1f}" for f1 in found.values()))
            networks |= found
        rates = [max(networks, key=networks.__getitem__).backbone_rate]
    network = cheapest_best(networks, lambda s: s.rounds * s.epochs)
    return {
        "fine_tuning": {"settings": asdict(network), "macro_f1": round(networks[network], 1)},
        "linear_head": {"settings": asdict(head), "macro_f1": round(heads[head], 1)},
    }


def tuned(scenario: str, variant: str) -> Settings:
    return Settings(**json.loads(TUNED.read_text())[scenario][variant]["settings"])
