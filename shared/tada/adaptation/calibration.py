"""The temperature and the flags of a site's model, from its training images."""

import torch
from torch import Tensor

from tada.adaptation.pool import hard
from tada.adaptation.site import Site
from tada.adaptation.site_model import Calibration
from tada.adaptation.weights import Weights
from tada.equations.calibration import fit_temperature
from tada.equations.familiarity import spread, strangeness_limit
from tada.equations.neighbours import agreement, cohesion

REVIEWED = 0.2
"""This fraction of the site's own images, the least confident, would be flagged for review."""

LEAST_CONFIDENCE = 0.55
NEIGHBOURS = 3
ERRORS_PER_DISAGREEMENT = 1.12
"""Neighbours have some errors in common, so a model errs more often than they disagree."""

CLUSTERED = 0.78
"""The cohesion from which the predicted classes count as clusters."""


def calibrate(site: Site, features: Tensor, logits: Tensor) -> tuple[Calibration, Weights]:
    """The calibration, and the mean and spread of the features that count as familiar.

    A few labels give too noisy an accuracy, and for the wrong class mix. How often an image's
    nearest neighbours get its label stands in for it, half of them from other patients. Where the
    source knows every class, the temperature is the geometric mean of that one and the source's.
    """
    pool, package = site.pool, site.source.package
    nearest = [graph.neighbours[:, :NEIGHBOURS] for graph in (pool.geometry.graph, pool.strangers)]
    right = 1 - ERRORS_PER_DISAGREEMENT * (1 - agreement(hard(logits), torch.cat(nearest, 1)))
    temperature = fit_temperature(logits, right, torch.ones_like(right))
    if not site.roles.new.any():
        temperature = (temperature * package.info.temperature) ** 0.5
    confidence = site.head.probabilities(logits / temperature).amax(1)
    review_below = max(LEAST_CONFIDENCE, float(confidence.quantile(REVIEWED)))

    # Unlabelled images that are unlike the source's and form no clusters may be anything.
    vouched = pool.named.any() or pool.geometry.resembles(package) is not False
    if not vouched and cohesion(hard(logits), pool.strangers) < CLUSTERED:
        return Calibration(temperature, review_below, package.info.unfamiliar_above), {}
    mean, scale = features.mean(0), spread(features)
    limit = strangeness_limit((features - mean) / scale, pool.named)
    familiar = {"familiar/mean": mean, "familiar/scale": scale}
    return Calibration(temperature, review_below, limit), familiar
