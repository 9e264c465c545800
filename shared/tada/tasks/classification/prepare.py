"""A classifier's package, from labelled images, a trained checkpoint, or both."""

from collections.abc import Sequence
from itertools import compress
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from tada.adaptation.weights import Weights
from tada.data.sample import Sample
from tada.data.taxonomy import class_key
from tada.encoders.decoding import content_keys
from tada.encoders.embedding import embed, list_unreadable, patient_numbers
from tada.encoders.encoder import Encoder, source_encoder
from tada.equations import trajectory
from tada.equations.calibration import fit_temperature
from tada.equations.dither import Dither, secret_of
from tada.equations.familiarity import strangeness_limit
from tada.equations.ridge import class_balance
from tada.equations.shift import widest_axes
from tada.package import statistics
from tada.package.contents import (
    WITHOUT_STATISTICS,
    Contents,
    head_statistics,
    large_classes,
    taxonomy_of,
)
from tada.package.noisy_head import private_head
from tada.recipe import PackageSettings, Recipe
from tada.runtime.console import notices
from tada.runtime.errors import TadaError, did_you_mean
from tada.tasks.classification.source_images import suited

AUGMENTED_COPIES = 1

HEAD_NOISE, STATISTICS_NOISE = 1.5, 8
"""Times ``package.noise``. Accuracy hardly depends on the statistics besides the head."""


def prepare(samples: Sequence[Sample] | None, recipe: Recipe, cache: Path, device: str) -> Contents:
    """It uses the labelled training rows of ``samples`` only."""
    if samples is None and not recipe.model.checkpoint:
        raise TadaError("There is no source: give labelled images, or set model.checkpoint.")
    if recipe.model.checkpoint and recipe.package.epsilon:
        raise TadaError(
            "package.epsilon cannot protect a checkpoint, which was trained without it. "
            "Prepare from the images alone, or leave package.epsilon out."
        )
    labelled = [s for s in samples or () if s.label and s.split == "train"]
    if recipe.package.epsilon:
        labelled = _of_listed_classes(labelled, recipe.model.classes)
        check_for_epsilon(labelled, recipe)
    names = list(recipe.model.classes) or sorted({str(s.label) for s in labelled})
    taxonomy_of(names, recipe)
    backbone, head = source_encoder(*suited(labelled, recipe), recipe.seed)
    if head and samples is None:
        contents = _from_checkpoint(names, head)
    else:
        backbone.on(device)
        contents = _from_images(labelled, names, backbone, head, recipe, cache)
    contents.add_encoder(backbone)
    return contents


def _from_checkpoint(classes: list[str], head: Weights) -> Contents:
    ones = torch.ones(head["weight"].shape[1])
    parts = {"features": {"mean": 0 * ones, "scale": ones}, "head": head}
    return Contents(classes, parts, [f"The package was made without images. {WITHOUT_STATISTICS}"])


def _from_images(
    samples: list[Sample],
    names: list[str],
    backbone: Encoder,
    head: Weights | None,
    recipe: Recipe,
    cache: Path,
) -> Contents:
    settings = recipe.package
    copies = 0 if head or settings.epsilon else AUGMENTED_COPIES
    labels = _label_indices(samples, names)
    embedding = embed(backbone, samples, cache, copies=copies)
    list_unreadable(samples, embedding.unreadable)
    rows = [row for row in range(len(samples)) if row not in embedding.unreadable]
    features, labels = embedding.features[:, rows], labels[rows]
    patients = patient_numbers([samples[row] for row in rows])
    plain, augmented = features[0], features[1:]
    if settings.epsilon:
        return _differentially_private(backbone, plain, labels, patients, names, settings)

    counts = torch.tensor([len(patients[labels == c].unique()) for c in range(len(names))])
    large = counts >= settings.min_patients
    if head and not large.all():
        contents = _from_checkpoint(names, head)
        contents.notes = [f"A source class has too few patients. {WITHOUT_STATISTICS}"]
        return contents
    contents = large_classes(names, large, settings)
    kept = large[labels]
    used = [samples[row] for row in compress(rows, kept.tolist())]
    secret = secret_of([recipe.seed, *content_keys(used)])
    labels = (large.cumsum(0) - 1)[labels[kept]]
    dither = Dither(secret + b"statistics", STATISTICS_NOISE * settings.noise)
    scaling, classes = statistics.noisy_standardisation(
        plain[kept], F.one_hot(labels).float(), dither
    )
    mean, scale = scaling["mean"], scaling["scale"]
    data = statistics.SourceData(
        (plain[kept] - mean) / scale,
        (augmented[:, kept] - mean) / scale,
        labels,
        patients[kept],
        len(contents.classes),
    )
    if head:
        head = {"weight": head["weight"] * scale, "bias": head["bias"] + head["weight"] @ mean}
        logits = F.linear(data.plain, **head)
    else:
        head_noise = Dither(secret, HEAD_NOISE * settings.noise)
        head, logits = statistics.fit_head(data, [settings.ridge], head_noise)
        if settings.noise:
            head, logits = statistics.without_weak_contrasts(head, logits, data.members)
        head, logits = statistics.midway(head, logits, data.members)
        right, balance = logits.argmax(1) == labels, class_balance(data.members)
        contents.header["temperature"] = fit_temperature(logits, right, balance)
    classes |= trajectory.moments(logits - logits.mean(1, keepdim=True), data.members)._asdict()
    classes["widest"] = widest_axes(data.plain)[1][:1]
    contents.parts = {"features": scaling, "head": head, "classes": classes}
    contents.header["unfamiliar_above"] = strangeness_limit(data.plain)
    contents.parts |= head_statistics(data, head, settings, dither)
    if "laplace" not in contents.parts:
        contents.notes.append(f"The source has too few patients. {WITHOUT_STATISTICS}")
    return contents


def _differentially_private(
    backbone: Encoder,
    features: Tensor,
    labels: Tensor,
    patients: Tensor,
    names: list[str],
    settings: PackageSettings,
) -> Contents:
    assert settings.epsilon
    members = F.one_hot(labels, len(names)).float()
    standardisation, head = private_head(
        backbone, features, members, patients, epsilon=settings.epsilon, delta=settings.delta
    )
    contents = Contents(names, {"features": standardisation, "head": head})
    contents.header["epsilon"] = settings.epsilon
    contents.notes.append(
        f"The package is differentially private for each patient, at epsilon {settings.epsilon:g} "
        f"and delta {settings.delta:g}. {WITHOUT_STATISTICS}"
    )
    return contents


def _label_indices(samples: Sequence[Sample], names: list[str]) -> Tensor:
    index = {class_key(name): position for position, name in enumerate(names)}
    for sample in samples:
        if class_key(label := str(sample.label)) not in index:
            hint = did_you_mean(label, names)
            raise TadaError(f'{sample.place}: "{label}" is not in model.classes.{hint}')
    return torch.tensor([index[class_key(str(s.label))] for s in samples], dtype=torch.long)


def _of_listed_classes(samples: list[Sample], listed: Sequence[str]) -> list[Sample]:
    keys = set(map(class_key, listed))
    left_out = sorted({str(s.label) for s in samples if class_key(str(s.label)) not in keys})
    if listed and left_out:
        notices.print(f"Left out of the package, as not in model.classes: {', '.join(left_out)}.")
    return [sample for sample in samples if class_key(str(sample.label)) in keys]


def check_for_epsilon(samples: Sequence[Sample], recipe: Recipe) -> None:
    """A name that was read from the data could stand for one patient, and noise cannot hide it."""
    if not recipe.model.classes:
        raise TadaError(
            "With package.epsilon, the class names must not come from the data, where one patient "
            "could add one. List the source's classes in the config: `model: {classes: [A, B]}`."
        )
    unknown = next((sample for sample in samples if not sample.patient_known), None)
    if unknown and not recipe.package.one_image_per_patient:
        raise TadaError(
            f"{unknown.place}: the patient is not given, and package.epsilon protects patients. "
            "Add a patient column, or set package.one_image_per_patient if that is true."
        )
