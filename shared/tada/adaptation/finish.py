"""From the last shared weights to the calibrated model that a site keeps."""

from dataclasses import replace

import torch
from torch import Tensor

from tada.adaptation import candidates, guard
from tada.adaptation.network import NETWORK, Weights, with_head
from tada.adaptation.pool import hard
from tada.adaptation.roles import EXCLUDED
from tada.adaptation.share import OVERLAPPING
from tada.adaptation.site_model import Calibration, Decision, SiteModel
from tada.adaptation.trainer import Trainer
from tada.equations.calibration import fit_temperature
from tada.equations.familiarity import spread, strangeness_limit
from tada.equations.neighbours import agreement, cohesion

REVIEW_SHARE = 0.2
"""This share of the site's own images, the least confident, would be flagged for review."""

LEAST_CONFIDENCE = 0.55
CALIBRATION_NEIGHBOURS = 3
ERRORS_PER_DISAGREEMENT = 1.12
"""Neighbours share some of their errors, so a model errs more often than they disagree."""


def site_model(
    trainer: Trainer, classes: tuple[str, ...], initial: Weights, shared: Weights, done: int
) -> SiteModel:
    """The site's model by the recipe's method, after ``done`` shared rounds."""
    recipe = trainer.recipe
    if recipe.federates:
        weights = candidates.self_trained(trainer, shared, done)
        decision = Decision("adapted", "The guard is off.")
        if recipe.guard:
            weights, decision = guard.judge(trainer, initial, shared, weights)
    elif recipe.method == "probe" and trainer.pool.labelled.any():
        weights = candidates.probe(trainer, initial)
        decision = Decision("probe", "The method is a linear head on the site's own labels.")
    else:
        return SiteModel.unadapted(trainer.network)
    model = _calibrated(trainer, uncalibrated(trainer, classes, weights, decision))
    return _with_untaught_parts_tied(trainer, model, trainer.roles.labelled(weights))


def uncalibrated(
    trainer: Trainer, classes: tuple[str, ...], weights: Weights, decision: Decision
) -> SiteModel:
    """A model of these weights, without the classes that it cannot predict here."""
    bias = weights["class/bias"].masked_fill(~trainer.possible(weights), EXCLUDED)
    kept = {k: v for k, v in weights.items() if k.startswith(NETWORK)} | {"class/bias": bias}
    return SiteModel(trainer.network, classes, kept, Calibration(), decision)


def _calibrated(trainer: Trainer, model: SiteModel) -> SiteModel:
    """Set the temperature and the flags from the site's training images.

    A few labels give too noisy an accuracy, and for the wrong class mix. How often an image's
    nearest neighbours get its label stands in for it, half of them from other patients. Where the
    source knows every class, its own temperature has an equal say.
    """
    geometry, package = trainer.pool.geometry, trainer.network.package
    features = trainer.features(model.weights)
    logits = model.logits(features)
    graphs = geometry.graph, trainer.pool.strangers
    nearest = torch.cat([graph.neighbours[:, :CALIBRATION_NEIGHBOURS] for graph in graphs], 1)
    right = 1 - ERRORS_PER_DISAGREEMENT * (1 - agreement(hard(logits), nearest))
    temperature = fit_temperature(logits, right, torch.ones_like(right))
    if not trainer.roles.new.any():
        temperature = (temperature * package.info.temperature) ** 0.5
    confidence = (logits / temperature).softmax(1).amax(1)
    review_below = max(LEAST_CONFIDENCE, float(confidence.quantile(REVIEW_SHARE)))

    # Unlabelled images that are unlike the source's and form no clusters may be anything.
    vouched = trainer.pool.named.any() or geometry.resembles(package) is not False
    if not vouched and cohesion(hard(logits), trainer.pool.strangers) < OVERLAPPING:
        calibration = Calibration(temperature, review_below, package.info.unfamiliar_above)
        return replace(model, calibration=calibration)
    mean, scale = features.mean(0), spread(features)
    limit = strangeness_limit((features - mean) / scale, trainer.pool.named)
    weights = model.weights | {"familiar/mean": mean, "familiar/scale": scale}
    return replace(
        model, weights=weights, calibration=Calibration(temperature, review_below, limit)
    )


def _with_untaught_parts_tied(trainer: Trainer, model: SiteModel, labelled: Tensor) -> SiteModel:
    """Parts that nobody labelled cannot be told apart, so all get the row of the commonest."""
    kinship, bias = trainer.roles.kinship, model.weights["class/bias"]
    untaught = trainer.roles.orphans(labelled) & trainer.roles.new & (bias > EXCLUDED)
    if not untaught.any():
        return model
    sizes = hard(model.logits(trainer.features(model.weights))).sum(0) + 1
    commonest = (kinship @ kinship.T * sizes * untaught).argmax(1)
    weight = model.weights["class/weight"]
    head = weight[commonest].where(untaught[:, None], weight), bias[commonest].where(untaught, bias)
    return replace(model, weights=with_head(model.weights, *head))
