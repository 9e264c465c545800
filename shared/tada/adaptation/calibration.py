"""The temperature and the flags of a site's model, from its training images."""

from dataclasses import dataclass

import torch
from torch import Tensor

from tada.adaptation.method import MethodState
from tada.adaptation.pool import hard
from tada.adaptation.site import Site
from tada.adaptation.site_model import Calibration
from tada.adaptation.weights import Weights
from tada.equations.calibration import fit_temperature
from tada.equations.familiarity import softened, spread, strangeness, strangeness_limit
from tada.equations.neighbours import agreement

REVIEWED = 0.2
"""This fraction of the site's images, the least confident, would be flagged for review."""

NEIGHBOURS = 3


@dataclass(frozen=True, kw_only=True)
class Assessed(MethodState):
    """A site's model, with what its method can say about how good it is.

    Attributes:
        held_out: The logits of the pool's images, as if the model had not been fitted to each.
        most_accuracy: The accuracy that the source's confidence or held-out labels speak for.
    """

    held_out: Tensor
    most_accuracy: float


def calibrate(
    site: Site, state: MethodState, features: Tensor, logits: Tensor
) -> tuple[Calibration, Weights]:
    """The calibration, and the mean and spread of the features that count as familiar.

    The mean confidence is set to an estimate of the accuracy: how often an image's nearest
    neighbours get its label, half of them from other patients. Neighbours can be wrong together,
    so the method's assessment, or else the source's own confidence, bounds that estimate.
    """
    pool, most = site.pool, 1.0
    if isinstance(state, Assessed):
        logits, most = state.held_out, state.most_accuracy
    elif not site.roles.new.any():
        source = site.source.source_logits(features) / site.source.package.info.temperature
        most = float(site.head.probabilities(source).amax(1).mean())
    nearest = [graph.neighbours[:, :NEIGHBOURS] for graph in (pool.geometry.graph, pool.strangers)]
    accuracy = agreement(hard(logits), torch.cat(nearest, 1)).mean().clamp(max=most)
    everyone = torch.ones_like(logits[:, 0])
    temperature = fit_temperature(logits, accuracy * everyone, everyone)

    mean, scale = features.mean(0), spread(features)
    limit = strangeness_limit((features - mean) / scale, pool.named)
    excess = strangeness((features - mean) / scale) / limit
    confidence = softened(site.head.probabilities(logits / temperature), excess).amax(1)
    calibration = Calibration(temperature, float(confidence.quantile(REVIEWED)), limit)
    return calibration, {"familiar/mean": mean, "familiar/scale": scale}
