"""A package for bags, from labelled tiles, from labelled bags, or from a classifier of tiles."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from tada.data.taxonomy import class_key
from tada.encoders.embedding import list_unreadable, patient_numbers
from tada.encoders.encoder import Encoder, source_encoder
from tada.equations.calibration import patient_folds
from tada.equations.dither import Dither, secret_of
from tada.equations.familiarity import strangeness, strangeness_limit
from tada.equations.logistic import Axes
from tada.package.contents import Contents, large_classes
from tada.package.statistics import FOLDS
from tada.recipe import Recipe
from tada.runtime.console import notices
from tada.runtime.errors import TadaError, did_you_mean
from tada.tasks.bags import pooling
from tada.tasks.bags.methods import SELECTIONS, Options
from tada.tasks.bags.reading import Member, bags_of
from tada.tasks.bags.site import contrast, side_weights, weighted_means
from tada.tasks.bags.site_data import RANK
from tada.tasks.bags.source_weights import FRACTIONS
from tada.tasks.bags.tiles import Tiles
from tada.tasks.classification.prepare import check_for_epsilon
from tada.tasks.classification.source_images import suited
from tada.tasks.classification.task import Classification
from tada.tasks.multilabel.prepare import discriminants, private_contents, standardised
from tada.tasks.multilabel.site import mean_difference

FEW_TILES = 5
"""If the usual bag has fewer, labels are taken to be those of tiles."""

_BACKGROUND = re.compile(
    r"(normal|benign|negative|neg|healthy|control|background|no|non|not|0|false)\b"
)
_FINDING = re.compile(r"tumou?r|cancer|carcinoma|malignant|metasta|positive")


@dataclass(frozen=True)
class Source:
    """Labelled tiles, with their patient and a class: their own, or that of their bag."""

    tiles: Tensor
    labels: Tensor
    patients: Tensor
    owners: Tensor | None


def prepare(members: Sequence[Member] | None, recipe: Recipe, cache: Path, device: str) -> Contents:
    if members is None or recipe.model.checkpoint:
        if members:
            notices.print("The package is the checkpoint's model. The images are not used.")
        contents = Classification().prepare(None, recipe, cache, device)
        contents.notes = []
        return _against_first(contents, _background_first(contents.classes, recipe))
    members = [m for m in members if m.split == "train" and (m.label or any(m.shown))]
    found = sorted({name for m in members for name in (m.label, *set(m.shown)) if name})
    for name in (
        n
        for n in found
        if recipe.model.classes and class_key(n) not in map(class_key, recipe.model.classes)
    ):
        raise TadaError(
            f'"{name}" is not in model.classes.{did_you_mean(name, recipe.model.classes)}'
        )
    if recipe.package.epsilon:
        check_for_epsilon(members, recipe)
    elif len(found) < 2:
        raise TadaError("The source needs labelled training tiles or bags of at least two classes.")
    names = _background_first(list(recipe.model.classes) or found, recipe)
    settings = recipe.model.model_copy(update={"centred": bool(recipe.model.centred)})
    whole = recipe.model_copy(update={"model": settings})
    backbone, _ = source_encoder(*suited(members, whole), recipe.seed)
    if recipe.package.epsilon:
        contents = _private_contents(members, names, backbone.on(device), recipe, cache)
    else:
        contents = _contents(_source(members, names, backbone.on(device), cache), names, recipe)
    contents.add_encoder(backbone)
    return contents


def _background_first(names: list[str], recipe: Recipe) -> list[str]:
    keys = {class_key(name).replace("_", " "): name for name in names}
    if given := recipe.task_options.background:
        if not (first := keys.get(class_key(given).replace("_", " "))):
            hint = did_you_mean(given, names)
            raise TadaError(f'bags.background: "{given}" is no class of the source.{hint}')
    else:
        first = keys[min(keys, key=lambda k: (not _BACKGROUND.match(k), bool(_FINDING.search(k))))]
        notices.print(
            f'A bag is "{first}" unless some of its tiles show another class. To choose another '
            "class for that, set `bags: {background: NAME}` and prepare anew."
        )
    return [first, *(name for name in names if name != first)]


def _private_contents(
    members: list[Member], names: list[str], backbone: Encoder, recipe: Recipe, cache: Path
) -> Contents:
    """From each bag's mean tile of each class. No other bag has a say in those, as in a sample."""
    tiles, index = Tiles(backbone, members, cache), {class_key(n): i for i, n in enumerate(names)}
    means, labels, firsts = [], [], []
    for bag in bags_of(members):
        mixed = len({name for row in bag for name in members[row].shown} - {None}) > 1
        sums, counts = torch.zeros(len(names) + 1, backbone.width), torch.zeros(len(names) + 1)
        for chunk in tiles.scan(bag):
            places = zip(map(members.__getitem__, chunk.rows), chunk.places.tolist(), strict=True)
            said = [
                m.shown[place] if m.shown and (mixed or m.tiles is not None) else m.label
                for m, place in places
            ]
            own = torch.tensor([index.get(class_key(name or ""), len(names)) for name in said])
            sums.index_add_(0, own.long(), chunk.features)
            counts += own.long().bincount(minlength=len(counts))
        for label in counts[:-1].nonzero()[:, 0].tolist():
            means.append(sums[label] / counts[label])
            labels.append(label)
            firsts.append(members[bag[0]])
    list_unreadable(members, tiles.unreadable)
    if not means:
        raise TadaError("The source has no readable, labelled training tile.")
    of_class = F.one_hot(torch.tensor(labels), len(names)).float()
    contents = private_contents(names, backbone, torch.stack(means), of_class, firsts, recipe)
    return _against_first(contents, names)


def _against_first(contents: Contents, names: list[str]) -> Contents:
    """A classifier of tiles as a model of bags, with its classes in the order of ``names``."""
    order, head = [contents.classes.index(name) for name in names], contents.parts["head"]
    contents.parts["head"] = {key: rows[order] - rows[order[0]] for key, rows in head.items()}
    contents.parts["bags"] = {"fraction": torch.full((len(names),), FRACTIONS[0])}
    contents.classes = names
    return contents


def _source(members: list[Member], names: list[str], backbone: Encoder, cache: Path) -> Source:
    tiles, bags = Tiles(backbone, members, cache), bags_of(members)
    drawn, index = tiles.draw(bags), {class_key(name): i for i, name in enumerate(names)}
    list_unreadable(members, tiles.unreadable)
    single = drawn.owners.bincount().median() < FEW_TILES
    of_tiles = single or any(member.shown for member in members)

    def label(member: Member, place: int) -> int:
        if member.shown:
            return index.get(class_key(member.shown[place] or ""), -1)
        own = index[class_key(str(member.label))]
        return -1 if own and of_tiles and not single else own

    places = zip(drawn.tiles.rows.tolist(), drawn.tiles.places.tolist(), strict=True)
    labels = torch.tensor([label(members[row], place) for row, place in places], dtype=torch.long)
    patients = patient_numbers(members)[drawn.tiles.rows]
    return Source(drawn.tiles.features, labels, patients, None if of_tiles else drawn.owners)


def _contents(source: Source, names: list[str], recipe: Recipe) -> Contents:
    settings, labels = recipe.package, source.labels
    counts = torch.tensor([len(source.patients[labels == c].unique()) for c in range(len(names))])
    contents = large_classes(names, large := counts >= settings.min_patients, settings)
    if not large[0]:
        raise TadaError(f'The background "{names[0]}" needs {settings.min_patients} patients.')
    kept = (labels >= 0) & large[labels]
    tiles, labels, patients = (
        t if kept.all() else t[kept] for t in (source.tiles, labels, source.patients)
    )
    secret = secret_of([recipe.seed, *zip(tiles.sum(1).tolist(), labels.tolist(), strict=True)])
    tiles, scaling = standardised(tiles, len(patients.unique()), secret, recipe)

    # The head and the mean difference each get noise of their own, and twice the usual variance.
    dither, bags = Dither(secret, 2**0.5 * settings.noise), None
    if source.owners is not None:
        numbers, owners = source.owners[kept].unique(return_inverse=True)
        bags = pooling.Bags(owners, len(numbers))
    rows = [_row(tiles, labels == c, patients, bags, dither) for c in large.nonzero()[1:, 0]]
    weight, bias, difference, fractions = map(torch.stack, zip(*rows, strict=True))
    some = tiles[:: len(tiles) // 4096 + 1]
    contents.parts = {
        "features": scaling,
        "head": {"weight": F.pad(weight, (0, 0, 1, 0)), "bias": F.pad(bias, (1, 0))},
        "bags": {
            "difference": F.pad(difference, (0, 0, 1, 0)),
            "fraction": F.pad(fractions, (1, 0), value=1),
            "strangeness": strangeness(some).median()[None].round(decimals=2),
        },
    }
    contents.header["unfamiliar_above"] = strangeness_limit(some)
    return contents


def _row(
    tiles: Tensor, positive: Tensor, patients: Tensor, bags: pooling.Bags | None, dither: Dither
) -> tuple[Tensor, ...]:
    """One class's weight, bias, mean difference and fraction."""
    rows, has, whose, fraction = tiles, positive, patients, FRACTIONS[0]
    if bags:
        has, whose = (bags.sums(values.long()) // bags.sizes for values in (positive, patients))
        weights, fraction = _best_tiles(tiles, bags, has := has > 0, whose)
        rows = weighted_means(tiles, bags, weights)
    count = min(len(whose[side].unique()) for side in (has, ~has))
    noise = dither.of_means(torch.tensor([count, count]).float(), tiles.shape[1], most=torch.inf)
    head, _ = discriminants(rows, has.long()[:, None], whose, noise[:1])
    scores = tiles @ (weight := head["weight"][0])
    if bags:
        threshold, slope = pooling.separation(bags.pooled(scores, fraction), has)
    else:
        threshold, _ = pooling.above_background(scores[~positive], fraction)
        threshold, slope = threshold.maximum(-head["bias"][0]), torch.ones(())
    difference = mean_difference(rows, has, whose) + noise[1]
    return slope * weight, -slope * threshold, difference, torch.tensor(fraction)


def _best_tiles(
    tiles: Tensor, bags: pooling.Bags, positive: Tensor, patients: Tensor
) -> tuple[Tensor, float]:
    """The weights of each bag's best tiles, at the fraction that held-out patients favour."""
    axes = Axes.of(tiles, RANK)
    along, folds = axes.scores(tiles), patient_folds(patients, positive.long(), FOLDS)
    variances = axes.variances + Options().shrinkage * axes.variances.sum()

    def scores(fraction: float, usable: Tensor) -> Tensor:
        sides = [side_weights(side & usable, patients) for side in (positive, ~positive)]
        found = along[:, 0]
        for over in (1.0, *[fraction] * SELECTIONS):
            found = along @ (contrast(bags, found, over, *sides) @ along / variances)
        return found / found.std().clamp(min=1e-12)

    def held_out(fraction: float) -> Tensor:
        found = torch.stack([scores(fraction, folds != fold) for fold in range(FOLDS)])
        return found.gather(0, folds[bags.owners][None])[0]

    fraction = pooling.fraction_for(bags, map(held_out, FRACTIONS), positive, ~positive)
    return bags.weights(scores(fraction, folds >= 0), fraction), fraction
