"""Write the source package, from labelled images, a trained checkpoint, or both."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from tada.adaptation.weights import Weights
from tada.data.sample import Sample
from tada.data.taxonomy import Taxonomy, class_key
from tada.encoders.backbone import Backbone
from tada.encoders.embedding import embed, list_unreadable, patient_numbers
from tada.equations.familiarity import spread, strangeness_limit
from tada.package import statistics
from tada.package.file import Package, PackageInfo
from tada.package.noisy_head import private_head
from tada.recipe import PackageSettings, Recipe
from tada.runtime.console import notices
from tada.runtime.errors import TadaError, did_you_mean
from tada.runtime.settings import validate
from tada.tasks.classification.source_model import source_model, suited

AUGMENTED_COPIES = 1

LAPLACE_RANK_DIVISOR = 5
"""The leading directions of features tell more about single images than those of gradients do,
so the Laplace factor gets that much fewer of them."""

WITHOUT_STATISTICS = (
    "So it has no Laplace posterior and no gradient subspaces: each site fits the posterior on its "
    "own images, and TADA's cross-domain and cross-class terms are left out."
)


@dataclass
class _Contents:
    """A package in the making."""

    classes: list[str]
    parts: dict[str, Weights]
    notes: list[str] = field(default_factory=list)
    header: dict[str, Any] = field(default_factory=dict)


@torch.no_grad()
def prepare(
    samples: Sequence[Sample] | None,
    recipe: Recipe,
    out: Path,
    *,
    cache: Path,
    device: str = "auto",
) -> Package:
    """Write the package to ``out``. It uses the labelled training rows of ``samples`` only."""
    if recipe.task == "nuclei":
        from tada.tasks.nuclei.source import prepare_nuclei

        return prepare_nuclei(samples, recipe, out, device=device)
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
    names = list(recipe.model.classes) or sorted({str(s.label) for s in labelled})
    taxonomy_of(names, recipe, names)
    backbone, head = source_model(*suited(labelled, recipe), recipe.seed)
    if head and samples is None:
        contents = _from_checkpoint(names, head)
    else:
        backbone.on(device)
        contents = _from_images(labelled, names, backbone, head, recipe.package, cache)
    info = PackageInfo(
        backbone=recipe.model.backbone,
        taps=tuple(backbone.taps),
        blocks=backbone.blocks(),
        centred=backbone.centred,
        preprocessing=backbone.preprocessing,
        taxonomy=taxonomy_of(contents.classes, recipe, names),
        notes=tuple(contents.notes),
        **contents.header,
    )
    parts = {"backbone": backbone.model.state_dict(), **contents.parts}
    arrays = {f"{p}/{k}": v.cpu().numpy() for p, part in parts.items() for k, v in part.items()}
    return Package.write(out, info, arrays)


def _from_checkpoint(classes: list[str], head: Weights) -> _Contents:
    ones = torch.ones(head["weight"].shape[1])
    parts = {"features": {"mean": 0 * ones, "scale": ones}, "head": head}
    return _Contents(classes, parts, [f"The package was made without images. {WITHOUT_STATISTICS}"])


def _from_images(
    samples: list[Sample],
    names: list[str],
    backbone: Backbone,
    head: Weights | None,
    settings: PackageSettings,
    cache: Path,
) -> _Contents:
    if settings.epsilon and not settings.one_image_per_patient:
        _require_patients(samples)
    copies = 0 if head or settings.epsilon else AUGMENTED_COPIES
    labels = _label_indices(samples, names)
    embedding = embed(backbone, samples, cache, copies=copies)
    list_unreadable(samples, embedding.unreadable)
    rows = [row for row in range(len(samples)) if row not in embedding.unreadable]
    features, labels = embedding.features[:, rows], labels[rows]
    patients = patient_numbers([samples[row] for row in rows])
    plain, augmented = features[0], features[1:]
    if settings.epsilon:
        return _private(backbone, plain, labels, patients, names, settings)

    counts = torch.tensor([len(patients[labels == c].unique()) for c in range(len(names))])
    large = counts >= settings.min_patients
    if head and not large.all():
        contents = _from_checkpoint(names, head)
        contents.notes = [f"A source class has too few patients. {WITHOUT_STATISTICS}"]
        return contents
    contents = large_classes(names, large, settings)
    kept = large[labels]
    mean, scale = plain[kept].mean(0), spread(plain[kept])
    data = statistics.SourceData(
        (plain[kept] - mean) / scale,
        (augmented[:, kept] - mean) / scale,
        (large.cumsum(0) - 1)[labels[kept]],
        patients[kept],
        len(contents.classes),
    )
    if head:
        head = {"weight": head["weight"] * scale, "bias": head["bias"] + head["weight"] @ mean}
    else:
        head, contents.header["temperature"] = statistics.fit_head(data, settings.ridge)
    contents.parts = {"features": {"mean": mean, "scale": scale}, "head": head}
    contents.header["unfamiliar_above"] = strangeness_limit(data.plain)
    contents.parts |= head_statistics(data, head, settings)
    if "laplace" not in contents.parts:
        contents.notes.append(f"The source has too few patients. {WITHOUT_STATISTICS}")
    return contents


def head_statistics(
    data: statistics.SourceData, head: Weights, settings: PackageSettings
) -> dict[str, Weights]:
    """A head's Laplace factors and gradient subspaces; nothing if there are too few patients."""
    if len(data.patients.unique()) < settings.min_statistics_patients:
        return {}
    source, anchor = statistics.gradient_statistics(data, head, settings)
    rank = data.rank(settings) // LAPLACE_RANK_DIVISOR + 1
    posterior = statistics.fit_posterior(data, head, rank)
    return {"laplace": posterior, "source": source, "anchor": anchor}


def _private(
    backbone: Backbone,
    features: Tensor,
    labels: Tensor,
    patients: Tensor,
    names: list[str],
    settings: PackageSettings,
) -> _Contents:
    assert settings.epsilon
    members = F.one_hot(labels, len(names)).float()
    standardisation, head = private_head(
        backbone, features, members, patients, epsilon=settings.epsilon, delta=settings.delta
    )
    contents = _Contents(names, {"features": standardisation, "head": head})
    contents.header["epsilon"] = settings.epsilon
    contents.notes.append(
        f"The package is differentially private for each patient, at epsilon {settings.epsilon:g} "
        f"and delta {settings.delta:g}. {WITHOUT_STATISTICS}"
    )
    return contents


def large_classes(names: list[str], large: Tensor, settings: PackageSettings) -> _Contents:
    """The classes with enough patients. The others' names are not written into the package."""
    contents = _Contents([name for name, keep in zip(names, large, strict=True) if keep], {})
    floor = f"at least {settings.min_patients} patients (package.min_patients)"
    if len(contents.classes) < 2:
        raise TadaError(f"The source needs labelled images of two classes, each from {floor}.")
    if small := [name for name in names if name not in contents.classes]:
        notices.print(f"Left out of the package, for lack of {floor}: {', '.join(small)}.")
        contents.notes.append(f"Source classes without {floor} were withheld.")
    return contents


def taxonomy_of(classes: list[str], recipe: Recipe, every: list[str]) -> Taxonomy:
    """The taxonomy over ``classes``, which are those of ``every`` that were not withheld."""
    spelling = {class_key(name): name for name in every}
    parts = {spelling.get(class_key(name), name): part for name, part in recipe.taxonomy.items()}
    parts = {name: part for name, part in parts.items() if name in classes or name not in every}
    if len(classes) < 2:
        raise TadaError("The source needs labelled training images of at least two classes.")
    return validate(Taxonomy, {"source": classes, "parts": parts}, place="taxonomy")


def _label_indices(samples: Sequence[Sample], names: list[str]) -> Tensor:
    index = {class_key(name): position for position, name in enumerate(names)}
    for sample in samples:
        if class_key(label := str(sample.label)) not in index:
            hint = did_you_mean(label, names)
            raise TadaError(f'{sample.place}: "{label}" is not in model.classes.{hint}')
    return torch.tensor([index[class_key(str(s.label))] for s in samples], dtype=torch.long)


def _of_listed_classes(samples: list[Sample], listed: Sequence[str]) -> list[Sample]:
    """A name that was read from the data could stand for one patient, and noise cannot hide it."""
    if not listed:
        raise TadaError(
            "With package.epsilon, the class names must not come from the data, where one patient "
            "could add one. List the source's classes in the config: `model: {classes: [A, B]}`."
        )
    keys = set(map(class_key, listed))
    if left_out := sorted({str(s.label) for s in samples if class_key(str(s.label)) not in keys}):
        notices.print(f"Left out of the package, as not in model.classes: {', '.join(left_out)}.")
    return [sample for sample in samples if class_key(str(sample.label)) in keys]


def _require_patients(samples: Sequence[Sample]) -> None:
    if unknown := next((sample for sample in samples if not sample.patient_known), None):
        raise TadaError(
            f"{unknown.place}: the patient is not given, and package.epsilon protects patients. "
            "Add a patient column, or set package.one_image_per_patient if that is true."
        )
