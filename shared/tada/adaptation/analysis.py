"""TADA's two analyses: the subspaces' spectra, and how flat the loss is around a head."""

import torch
import torch.nn.functional as F

from tada.adaptation.network import Weights, adapt, classify
from tada.adaptation.site_model import SiteModel
from tada.adaptation.trainer import Trainer

RADII = (0.0, 0.25, 0.5, 1.0, 1.5, 2.0)
DIRECTIONS = 10
IMAGES = 2000


def analyse(trainer: Trainer, initial: Weights, model: SiteModel) -> dict[str, list[float]]:
    """The curves of the report."""
    curves = {
        f"{name}_spectrum": spectrum.tolist()
        for name in ("source", "anchor")
        if (spectrum := model.package.part(name).get("spectrum")) is not None
    }
    return curves | {
        "flatness_radius": list(RADII),
        "flatness_before": _flatness(trainer, initial),
        "flatness_after": _flatness(trainer, model.weights),
    }


def _flatness(trainer: Trainer, weights: Weights) -> list[float]:
    """The mean rise in loss, against the head's own answers, when its weight is moved at random.

    A radius of 1 is a move as long as the weight itself.
    """
    adapted = adapt(weights, trainer.features(weights)[:IMAGES])
    logits, head = classify(weights, adapted), weights["class/weight"]
    noise = torch.randn(DIRECTIONS, *head.shape, generator=torch.Generator().manual_seed(0))
    moves = (adapted @ (noise.to(head) * head.square().mean().sqrt()).mT).flatten(0, 1)
    logits = logits.repeat(DIRECTIONS, 1)
    losses = [float(F.cross_entropy(logits + r * moves, logits.softmax(1))) for r in RADII]
    return [loss - losses[0] for loss in losses]
