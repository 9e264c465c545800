"""The guard for nuclei: whether a site keeps what self-training did to its heads."""

import torch
from scipy.stats import binomtest
from sklearn.metrics import f1_score
from torch import Tensor

from tada.adaptation.network import Weights
from tada.adaptation.pool import hard
from tada.adaptation.roles import EXCLUDED
from tada.adaptation.site_model import Decision
from tada.package.file import CAUTIOUS, FOREGROUND
from tada.tasks.nuclei.hierarchy import HEAD
from tada.tasks.nuclei.trainer import NucleiTrainer

DRIFT = 1.25
"""The factor by which the foreground may grow or shrink, where no background is annotated."""

SHRUNK, WATCHED = 0.3, 0.05
"""A class with this second share of the nuclei has collapsed if it keeps less than the first."""

LEAST_NUCLEI = 6
SIGNIFICANCE = 0.025


def judge(trainer: NucleiTrainer, initial: Weights, trained: Weights) -> tuple[Weights, Decision]:
    """Choose between the source's heads, those that annotations taught, and the self-trained."""
    cautious = initial | {name: trained[CAUTIOUS[name]] for name in HEAD}
    cautious["class/labelled"] = trained["class/labelled"]
    simple = "labels-only" if trainer.roles.labelled(trained).any() else "source-only"
    real = ~trainer.pool.pasted
    before, after = (hard(trainer.logits(w))[real].sum(0) for w in (cautious, trained))
    if ((before >= WATCHED * real.sum()) & (after < SHRUNK * before)).any():
        return cautious, Decision(
            simple, "Self-training collapsed: a class lost most of its nuclei."
        )
    reason = "No class collapsed in self-training."
    if _foreground_drifted(trainer, initial, trained):
        trained = trained | {k: v for k, v in initial.items() if k.startswith(FOREGROUND)}
        reason += " The foreground drifted, so the source's head still finds the nuclei."

    rows = trainer.pool.rows
    checked = rows.labelled & real
    if checked.sum() < LEAST_NUCLEI or len(rows.folds()) < 2 or rows.labelled_classes.sum() < 2:
        return trained, Decision("adapted", f"{reason} Too few nuclei are annotated to check more.")
    models = {"adapted": trained, "labels-only": cautious}
    if not (trainer.roles.labelled(trained) & trainer.roles.new).any():
        models["source-only"] = initial
    truth, held_out = rows.labels[checked].argmax(1).cpu(), _rehearse(trainer, initial)
    answers = {name: held_out[name][checked].cpu() for name in models}
    scores = {
        name: round(100 * float(f1_score(truth, found, labels=truth.unique(), average="macro")), 1)
        for name, found in answers.items()
    }
    evidence = f"On {len(truth):,} held-out nuclei"
    if better := [n for n in models if _leads(answers[n] == truth, answers["adapted"] == truth)]:
        best = max(better, key=scores.__getitem__)
        return models[best], Decision(best, f"{evidence}, {best} was clearly better.", scores)
    reason += f" {evidence}, no simpler model was clearly better."
    return trained, Decision("adapted", reason, scores)


def _foreground_drifted(trainer: NucleiTrainer, initial: Weights, trained: Weights) -> bool:
    ground = trainer.ground.rows
    was, now = (hard(trainer.foreground_logits(weights)) for weights in (initial, trained))
    if ground.labelled_classes.all():
        return bool(((now - was) * ground.labels).sum() < 0)
    return not 1 / DRIFT <= (now[:, 1].sum() + 1) / (was[:, 1].sum() + 1) <= DRIFT


def _rehearse(trainer: NucleiTrainer, initial: Weights) -> dict[str, Tensor]:
    """Each kind of model's class for each annotated nucleus, made without its patient's classes.

    The shared heads have seen all annotations, so each kind is made again at the site. Only the
    classes that are annotated here compete.
    """
    rows = trainer.pool.rows
    answers: dict[str, Tensor] = {}
    for fold in rows.folds():
        blind = trainer.rehearsal(fold)
        fitted = blind.introduce(initial)
        kinds = {"source-only": initial, "labels-only": fitted}
        for name, weights in (kinds | {"adapted": blind.self_train(fitted, 2)}).items():
            logits = blind.logits(weights, trainer.pool.features[fold])
            found = answers.setdefault(name, torch.zeros_like(rows.patients))
            found[fold] = logits.masked_fill(~rows.labelled_classes, 2 * EXCLUDED).argmax(1)
    return answers


def _leads(right: Tensor, other: Tensor) -> bool:
    """A sign test on the nuclei where two models differ."""
    wins, differing = int((right & ~other).sum()), int((right ^ other).sum())
    return wins > 0 and binomtest(wins, differing, alternative="greater").pvalue < SIGNIFICANCE
