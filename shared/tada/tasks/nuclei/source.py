"""The source package for nuclei: the trained network, and its heads' statistics."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from tada.adaptation.weights import Weights
from tada.data.masks.instances import Nuclei
from tada.data.sample import Sample, UnreadableImage
from tada.encoders.device import pick_device, takes_bfloat16
from tada.encoders.embedding import list_unreadable, patient_numbers
from tada.encoders.loaders.timm import default_config
from tada.encoders.preprocessing import Preprocessing
from tada.equations.familiarity import spread
from tada.package import statistics
from tada.package.contents import (
    WITHOUT_STATISTICS,
    Contents,
    head_statistics,
    large_classes,
    taxonomy_of,
)
from tada.recipe import Recipe
from tada.runtime.console import tracked
from tada.runtime.errors import TadaError
from tada.tasks.nuclei import stain
from tada.tasks.nuclei.features import PIXELS, SHAPES, FeatureMaps, random_places
from tada.tasks.nuclei.fields import load_field
from tada.tasks.nuclei.network import Body, Heads
from tada.tasks.nuclei.source_training import Annotated, train
from tada.tasks.nuclei.source_weights import FOREGROUND
from tada.tasks.nuclei.views import pieces, restained_image

TILE = 256
DESCRIBED_PIECES, DESCRIBED_NUCLEI, DESCRIBED_PIXELS = 512, 32, 64
"""The heads' statistics come from so many pieces of images, and so many nuclei and pixels each."""

SHAPE_WEIGHT = 5.0
"""The few features of shape are scaled up, or the many others would drown them."""

TRAINED = (
    "The package holds a network that was trained on the source's images, without differential "
    "privacy."
)

Piece = tuple[np.ndarray, Nuclei, int]
"""Pixels, their nuclei, and their patient."""


def prepare(samples: Sequence[Sample] | None, recipe: Recipe, device: str) -> Contents:
    """It uses the annotated training rows of ``samples`` only."""
    annotated = [s for s in samples or () if s.masks and s.split == "train"]
    if not annotated:
        raise TadaError(
            "The source has no annotated training image. For nuclei, its table needs the columns "
            "`instances` and `classes`, or one of the other formats of masks."
        )
    names = sorted({label for sample in annotated for label in sample.labels})
    taxonomy_of(names, recipe)
    parts = _read(annotated, recipe)
    counts = [len({patient for _, n, patient in parts if name in n.labels}) for name in names]
    large = torch.tensor(counts) >= recipe.package.min_patients
    contents = large_classes(names, large, recipe.package)
    classes = contents.classes
    body, heads = _trained(parts, classes, recipe, device)
    contents.parts = _parts(body, heads, parts, classes, recipe)
    contents.notes.insert(0, TRAINED)
    if "laplace" not in contents.parts:
        contents.notes.append(f"The source has too few patients. {WITHOUT_STATISTICS}")
    config, size = default_config(recipe.model.backbone), recipe.model.size or TILE
    contents.header = {
        "backbone": recipe.model.backbone,
        "taps": tuple(range(recipe.task_options.stages)),
        "blocks": (),
        "preprocessing": Preprocessing(
            size=size, mean=config.mean, std=config.std, source_size=size, mpp=recipe.model.mpp
        ),
    }
    return contents


def _read(samples: Sequence[Sample], recipe: Recipe) -> list[Piece]:
    parts, unreadable = [], {}
    for row, patient in enumerate(patient_numbers(samples).tolist()):
        try:
            pixels, nuclei = load_field(samples[row], recipe.model.scale, assume_complete=True)
        except UnreadableImage as error:
            unreadable[row] = error.cause
        else:
            assert nuclei
            parts += [(*piece, patient) for piece in pieces(pixels, nuclei)]
    list_unreadable(samples, unreadable)
    if parts and not any((n.known & (n.instances == 0)).any() for _, n, _ in parts):
        raise TadaError(
            "No source image is completely annotated, so nothing shows the network what is "
            "background. Outline every nucleus in some images, and mark those `complete`."
        )
    return parts


def _trained(
    parts: list[Piece], classes: list[str], recipe: Recipe, device: str
) -> tuple[Body, Heads]:
    model, settings = recipe.model, recipe.task_options
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(recipe.seed)
        body = Body(model.backbone, settings.stages, settings.width, pretrained=model.pretrained)
        heads = Heads(settings.width, len(classes))
    images = [
        Annotated(p, n.instances, np.r_[-1, n.positions(classes)], n.known) for p, n, _ in parts
    ]
    body, heads = body.to(pick_device(device)), heads.to(pick_device(device))
    try:
        train(body, heads, images, settings, recipe.seed, bfloat16=takes_bfloat16(device))
    except torch.OutOfMemoryError as error:  # With BatchNorm, a smaller batch is another recipe.
        raise TadaError(
            f"{pick_device(device)} has too little free memory to train the source's network. "
            "Lower `nuclei.source_batch_size`, or stop other programs that use it."
        ) from error
    return body, heads


def _parts(
    body: Body, heads: Heads, parts: list[Piece], classes: list[str], recipe: Recipe
) -> dict[str, Weights]:
    """The network, with both classifying heads on standardised features.

    The type head that trained the network read one level. This one is fitted to all of them.
    """
    rng = np.random.default_rng(recipe.seed)
    types, ground = _described(body, parts, classes, rng)
    scale = spread(types.augmented[0])
    scale[-SHAPES:] = (types.augmented[0, :, -SHAPES:].std(0) + 1e-3) / SHAPE_WEIGHT
    types, scaling = _standardised(types, types.augmented[0].mean(0), scale)
    pooled = replace(types, plain=types.augmented[0], augmented=types.augmented[:0])
    head, _ = statistics.fit_head(pooled, [ratio * recipe.package.ridge for ratio in (1, 4, 16)])
    found = {"features": scaling, "head": head, **head_statistics(types, head, recipe.package)}

    ground, scaling = _standardised(ground, ground.plain.mean(0), spread(ground.plain))
    weight, bias = _linear(heads.foreground).values()
    head = {"weight": weight * scaling["scale"], "bias": bias + weight @ scaling["mean"]}
    own = {"features": scaling, "head": head, **head_statistics(ground, head, recipe.package)}
    found |= {FOREGROUND + name: part for name, part in own.items()}
    found |= {"backbone": body.state_dict(), "distances": _linear(heads.distances)}
    measured = (parts[row][0] for row in rng.permutation(len(parts))[:DESCRIBED_PIECES])
    if (strengths := stain.strengths(measured, rng)) is not None:
        found["stain"] = {"strengths": torch.from_numpy(strengths).float()}
    return found


def _described(
    body: Body, parts: list[Piece], classes: list[str], rng: np.random.Generator
) -> tuple[statistics.SourceData, statistics.SourceData]:
    """A pixel of each nucleus, with the nucleus's mean as its copy; and pixels from anywhere."""
    drawn = [parts[index] for index in rng.permutation(len(parts))]
    holders = {name: [part for part in drawn if name in part[1].labels] for name in classes}
    each = DESCRIBED_PIECES // len(classes) + 1
    chosen = {id(part): part for some in (*holders.values(), drawn) for part in some[:each]}
    types: list[tuple[Tensor, ...]] = []
    ground: list[tuple[Tensor, ...]] = []
    for pixels, nuclei, patient in tracked("Describing the source's nuclei", chosen.values()):
        view = FeatureMaps(body, restained_image(pixels, rng))
        labels = nuclei.positions(classes)
        rows = _evenly(labels, rng)
        features = view.describe(nuclei.instances).cpu()[rows]
        one = features[np.arange(len(rows)), rng.integers(PIXELS, size=len(rows))]
        whose = torch.full((len(rows),), patient)
        types.append((one, features.mean(1), torch.from_numpy(labels[rows]), whose))
        places = random_places(nuclei.known, DESCRIBED_PIXELS, rng)
        inside = torch.from_numpy(nuclei.instances[*places.T] > 0).long()
        ground.append((view.finest_at(places).cpu(), inside, torch.full_like(inside, patient)))
    one, means, *rest = map(torch.cat, zip(*types, strict=True))
    plain, inside, patients = map(torch.cat, zip(*ground, strict=True))
    return (
        statistics.SourceData(one, means[None], rest[0], rest[1], len(classes)),
        statistics.SourceData(plain, plain[None][:0], inside, patients, 2),
    )


def _evenly(labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Some of the nuclei of each class."""
    members = (
        rng.permutation(np.flatnonzero(labels == c)) for c in range(labels.max(initial=0) + 1)
    )
    return np.concatenate([rows[:DESCRIBED_NUCLEI] for rows in members])


def _standardised(
    data: statistics.SourceData, mean: Tensor, scale: Tensor
) -> tuple[statistics.SourceData, Weights]:
    plain, augmented = ((features - mean) / scale for features in (data.plain, data.augmented))
    return replace(data, plain=plain, augmented=augmented), {"mean": mean, "scale": scale}


def _linear(layer: torch.nn.Conv2d) -> Weights:
    assert layer.bias is not None
    return {"weight": layer.weight.flatten(1).cpu(), "bias": layer.bias.cpu()}
