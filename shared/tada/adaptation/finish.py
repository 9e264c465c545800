"""From the last shared weights to the calibrated model that a site keeps."""

from tada.adaptation import candidates, guard
from tada.adaptation.guard import Verdict
from tada.adaptation.roles import EXCLUDED
from tada.adaptation.trainer import Trainer
from tada.model.network import Weights
from tada.site_model import Calibration, Decision, SiteModel

REVIEW_SHARE = 0.2
"""This share of the site's own images, the least confident, would be flagged for review."""


def site_model(
    trainer: Trainer, classes: tuple[str, ...], initial: Weights, shared: Weights, done: int
) -> SiteModel:
    """The site's model by the recipe's method, after ``done`` shared rounds."""
    recipe = trainer.recipe
    if recipe.federates:
        trained = candidates.self_trained(trainer, shared, done)
        verdict = Verdict(trained, Decision("adapted", "The guard is off."))
        if recipe.guard:
            verdict = guard.judge(trainer, initial, trained)
    elif recipe.method == "probe" and trainer.pool.labelled.any():
        decision = Decision("probe", "The method is a linear head on the site's own labels.")
        verdict = Verdict(candidates.probe(trainer, initial), decision)
    else:
        return SiteModel.unadapted(trainer.network)
    return _calibrated(trainer, uncalibrated(trainer, classes, verdict), verdict)


def uncalibrated(trainer: Trainer, classes: tuple[str, ...], verdict: Verdict) -> SiteModel:
    """A model of these weights, without the classes that it cannot predict here."""
    weights, geometry = verdict.weights, trainer.pool.geometry
    weights = weights | {
        "class/bias": weights["class/bias"].masked_fill(~trainer.possible(weights), EXCLUDED),
        "familiar/mean": geometry.mean,
        "familiar/scale": geometry.spread,
    }
    return SiteModel(trainer.network, classes, weights, Calibration(), verdict.decision)


def _calibrated(trainer: Trainer, model: SiteModel, verdict: Verdict) -> SiteModel:
    return model
