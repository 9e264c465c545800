"""The model that a site keeps."""

from tada.adaptation.roles import EXCLUDED
from tada.adaptation.trainer import SEED_ROUND, Trainer
from tada.method.familiarity import strangeness_limit
from tada.method.ridge import LOGIT_GAP, Ridge, class_balance
from tada.model.network import Weights, classify
from tada.site_model import Calibration, Decision, SiteModel


def plain_model(trainer: Trainer, classes: tuple[str, ...], weights: Weights) -> SiteModel:
    pool, geometry = trainer.pool, trainer.pool.geometry
    possible = trainer.roles.possible(weights) & pool.allowed.any(0)
    weights = weights | {
        "class/bias": weights["class/bias"].masked_fill(~possible, EXCLUDED),
        "familiar/mean": geometry.mean,
        "familiar/scale": geometry.spread,
    }
    limit = strangeness_limit((geometry.features - geometry.mean) / geometry.spread)
    decision = Decision("adapted", "The guard is off.")
    return SiteModel(
        trainer.network, classes, weights, Calibration(unfamiliar_above=limit), decision
    )


def choose(
    trainer: Trainer, classes: tuple[str, ...], initial: Weights, weights: Weights, done: int
) -> SiteModel:
    recipe, pool = trainer.recipe, trainer.pool
    if recipe.method == "source-only" or (recipe.method == "probe" and not pool.labelled.any()):
        return SiteModel.unadapted(trainer.network)
    if recipe.method == "probe":
        rows, features = pool.labelled, pool.geometry.features
        errors = LOGIT_GAP * pool.labels[rows] - classify(initial, features[rows])
        root = features.shape[1] ** 0.5 * pool.geometry.spread.diag()
        weight, bias = Ridge(features[rows], root).fit(
            errors, class_balance(pool.labels[rows]), 0.3
        )
        weights = initial | {
            "class/weight": initial["class/weight"] + weight,
            "class/bias": initial["class/bias"] + bias,
            "class/labelled": (pool.labels.sum(0) > 0).float(),
        }
        return plain_model(trainer, classes, weights)
    for round in range(done + 1, max(recipe.rounds, SEED_ROUND + 1) + 1):
        weights = trainer.step(weights, round).weights
    if ((pool.labels.sum(0) > 0) & ~trainer.roles.labelled(weights)).any():
        for round in range(recipe.rounds + 4, recipe.rounds + 7):
            weights = trainer.step(weights, round).weights
    return plain_model(trainer, classes, weights)
