"""TADA's analysis of how flat the loss is around a head, for the report."""

import torch
import torch.nn.functional as F

from tada.adaptation.site import Site
from tada.adaptation.weights import Weights, adapt, classify

RADII = (0.0, 0.25, 0.5, 1.0, 1.5, 2.0)
DIRECTIONS = 10
IMAGES = 2000


def flatness_curves(site: Site, weights: Weights) -> dict[str, list[float]]:
    return {
        "flatness_radius": list(RADII),
        "flatness_before": _flatness(site, site.source_weights),
        "flatness_after": _flatness(site, weights),
    }


def _flatness(site: Site, weights: Weights) -> list[float]:
    """The mean rise in loss, against the head's own answers, when its weight is moved at random.

    A radius of 1 is a move as long as the weight itself.
    """
    adapted = adapt(weights, site.features(weights)[:IMAGES])
    logits, head = classify(weights, adapted), weights["class/weight"]
    noise = torch.randn(DIRECTIONS, *head.shape, generator=torch.Generator().manual_seed(0))
    moves = (adapted @ (noise.to(head) * head.square().mean().sqrt()).mT).flatten(0, 1)
    logits = logits.repeat(DIRECTIONS, 1)
    losses = [float(F.cross_entropy(logits + r * moves, logits.softmax(1))) for r in RADII]
    return [loss - losses[0] for loss in losses]
