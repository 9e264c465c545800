"""A package for findings, from labelled images or from a checkpoint with a logit for each."""

from collections.abc import Sequence
from pathlib import Path
from typing import cast

import torch
from torch import Tensor

from tada.data.sample import Sample
from tada.data.taxonomy import class_key
from tada.encoders.decoding import content_keys
from tada.encoders.embedding import embed, list_unreadable, patient_numbers
from tada.encoders.encoder import Encoder, source_encoder
from tada.equations import logistic
from tada.equations.calibration import patient_folds
from tada.equations.dither import Dither, secret_of
from tada.equations.familiarity import strangeness_limit
from tada.package.contents import Contents, Part, large_classes
from tada.package.noisy_head import private_head
from tada.package.statistics import FOLDS, noisy_standardisation
from tada.recipe import Recipe
from tada.runtime.console import notices
from tada.runtime.errors import TadaError, did_you_mean
from tada.tasks.classification import prepare as classifier
from tada.tasks.classification.source_images import suited
from tada.tasks.classification.task import Classification
from tada.tasks.multilabel.model import THRESHOLDS
from tada.tasks.multilabel.reading import states
from tada.tasks.multilabel.site import mean_difference

SHRINKAGES = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3)
"""What is added to the covariance's diagonal, over the width. Held-out patients choose one."""

PATIENTS_PER_DIRECTION = 40
"""A head is whitened along one principal direction for so many patients. Whitened along more, it
scores the source's own images nearer zero than any others, however much noise it has."""

HEAD_NOISE = 2.0
"""Times ``package.noise``. At 1, the audit finds a small source's members too often."""


def prepare(samples: Sequence[Sample] | None, recipe: Recipe, cache: Path, device: str) -> Contents:
    if samples is None or recipe.model.checkpoint:
        if samples:
            notices.print("The package is the checkpoint's model. The images are not used.")
        contents = Classification().prepare(None, recipe, cache, device)
        contents.notes = []
    else:
        labelled = [sample for sample in samples if sample.label and sample.split == "train"]
        names = _findings(labelled, recipe)
        backbone, _ = source_encoder(*suited(labelled, recipe), recipe.seed)
        contents = _from_images(labelled, names, backbone.on(device), recipe, cache)
        contents.add_encoder(backbone)
    contents.parts.setdefault("findings", {THRESHOLDS: torch.full((len(contents.classes),), 0.5)})
    return contents


def _findings(samples: Sequence[Sample], recipe: Recipe) -> list[str]:
    found = sorted({name for sample in samples for name in sample.labels})
    if recipe.package.epsilon:
        classifier.check_for_epsilon(samples, recipe)
        return list(recipe.model.classes)
    for name in recipe.model.classes:
        if class_key(name) not in map(class_key, found):
            raise TadaError(f'model.classes: no image has "{name}".{did_you_mean(name, found)}')
    if len(found) < 2:
        raise TadaError("The source needs labelled training images of at least two findings.")
    return list(recipe.model.classes) or found


def _from_images(
    samples: list[Sample], names: list[str], backbone: Encoder, recipe: Recipe, cache: Path
) -> Contents:
    settings, embedding = recipe.package, embed(backbone, samples, cache)
    list_unreadable(samples, embedding.unreadable)
    rows = [row for row in range(len(samples)) if row not in embedding.unreadable]
    features, samples = embedding.features[0, rows], [samples[row] for row in rows]
    said, patients = (
        torch.tensor(states(samples, names)).view(-1, len(names)),
        patient_numbers(samples),
    )
    if settings.epsilon:
        members = (said > 0) / (said > 0).sum(1, keepdim=True).clamp(min=1).sqrt()
        return private_contents(names, backbone, features, members, samples, recipe)

    counts = torch.tensor([_rarer_patients(column, patients) for column in said.T])
    large = counts >= settings.min_patients
    contents = large_classes(names, large, settings)
    secret = secret_of([recipe.seed, *zip(content_keys(samples), said.tolist(), strict=True)])
    features, scaling = standardised(features, len(patients.unique()), secret, recipe)
    dither = Dither(secret, HEAD_NOISE * settings.noise)
    noise = dither.of_means(counts[large], len(features.T), most=torch.inf)
    head, probabilities = discriminants(features, said[:, large], patients, noise)
    thresholds = logistic.f1_threshold(probabilities).round(decimals=2)
    contents.parts = {"features": scaling, "head": head, "findings": {THRESHOLDS: thresholds}}
    contents.header["unfamiliar_above"] = strangeness_limit(features)
    return contents


def private_contents(
    names: list[str],
    backbone: Encoder,
    features: Tensor,
    members: Tensor,
    samples: Sequence[Sample],
    recipe: Recipe,
) -> Contents:
    """A :func:`private_head` at the recipe's ``package.epsilon``."""
    epsilon, delta = cast(float, recipe.package.epsilon), recipe.package.delta
    scaling, head = private_head(
        backbone, features, members, patient_numbers(samples), epsilon=epsilon, delta=delta
    )
    note = (
        f"The package is differentially private for each patient, at epsilon {epsilon:g} and "
        f"delta {delta:g}. Its probabilities are not calibrated."
    )
    return Contents(names, {"features": scaling, "head": head}, [note], {"epsilon": epsilon})


def standardised(
    features: Tensor, patients: int, secret: bytes, recipe: Recipe
) -> tuple[Tensor, Part]:
    """The features in units of their noisy mean and spread, and those two."""
    dither = Dither(secret + b"statistics", classifier.STATISTICS_NOISE * recipe.package.noise)
    everyone = features.new_full((len(features), 1), patients / len(features))
    scaling, _ = noisy_standardisation(features, everyone, dither)
    return (features - scaling["mean"]) / scaling["scale"], scaling


def discriminants(
    features: Tensor, said: Tensor, patients: Tensor, noise: Tensor
) -> tuple[Part, Tensor]:
    """A calibrated head, and the probabilities that it gives the rows.

    A finding's row is ``inverse(covariance + shrinkage) @ (mean difference + noise)``.
    """
    centre, width = features.mean(0), features.shape[1]
    variances, directions = torch.linalg.eigh(features.T.cov(correction=0))
    scores, noise = (features - centre) @ directions, noise @ directions
    whitened = min(len(patients.unique()) // PATIENTS_PER_DIRECTION, width - 1)
    least = variances[-1 - whitened] * noise.any()
    filters = 1 / (variances + (width * torch.tensor(SHRINKAGES)).maximum(least).unique()[:, None])
    weight, bias = torch.zeros_like(noise), torch.zeros(len(noise))
    for finding, column in enumerate(said.T):
        known = column >= 0
        rows = x, positive, who = scores[known], column[known] > 0, patients[known]
        folds, held_out = (
            patient_folds(who, positive.long(), FOLDS),
            x.new_zeros(len(x), len(filters)),
        )
        for fold in (folds == index for index in range(FOLDS)):
            difference = mean_difference(*(tensor[~fold] for tensor in rows)).nan_to_num()
            held_out[fold] = x[fold] @ (filters * (difference + noise[finding])).T
        aucs = [logistic.placements(z.contiguous(), positive)[positive].mean() for z in held_out.T]
        best = int(torch.stack(aucs).argmax())
        spread = held_out[:, best].std().clamp(min=1e-12)
        slope, bias[finding] = logistic.platt(held_out[:, best] / spread, positive.float())
        weight[finding] = slope / spread * filters[best] * (mean_difference(*rows) + noise[finding])
    probabilities, weight = (scores @ weight.T + bias).sigmoid(), weight @ directions.T
    return {"weight": weight, "bias": bias - weight @ centre}, probabilities


def _rarer_patients(said: Tensor, patients: Tensor) -> float:
    return float(min(len(patients[said == state].unique()) for state in (0, 1)))
