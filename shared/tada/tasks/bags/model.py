"""The model of bags that a site keeps and predicts with."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self, cast

import numpy as np
import torch
from torch import Tensor

from tada.data.sample import Sample
from tada.package.file import Package
from tada.runtime.errors import TadaError
from tada.runtime.wording import counted
from tada.scores.metrics import Answers
from tada.scores.predictions import Predictions
from tada.tasks.bags.maps import Judged
from tada.tasks.bags.pooling import Bags
from tada.tasks.bags.predictions import BagPredictions, per_bag
from tada.tasks.bags.reading import Member, bags_of
from tada.tasks.bags.source_weights import FRACTION
from tada.tasks.bags.tiles import Tiles
from tada.tasks.classification.model import Classifier

TILES_TO_POOL = 200_000
"""Whole bags are pooled in batches of about so many tiles."""


class BagModel(Classifier):
    """A classifier of tiles, and in its ``weights`` the fraction that each class is pooled over."""

    @classmethod
    def source_only(cls, package: Package, device: str = "auto") -> Self:
        model = super().source_only(package, device)
        fractions = model.network.part("bags")["fraction"]
        return replace(model, weights=model.weights | {FRACTION: fractions})

    @torch.no_grad()
    def predict_bags(
        self,
        members: Sequence[Member],
        tiles: Tiles,
        rows: Sequence[int] | None = None,
        show: Callable[[Judged], None] | None = None,
    ) -> BagPredictions:
        """Predict the bags at ``rows``, or all, and ``show`` their tiles as they are judged.

        A bag is unfamiliar if most of its tiles are.
        """
        logits, strange = (
            torch.full((len(members), len(self.classes)), torch.nan),
            torch.zeros(len(members)),
        )
        deciding, owner_of = torch.zeros(2, len(members), dtype=torch.long)
        for batch in _batches(members, bags_of(members, rows)):
            for number, bag in enumerate(batch):
                owner_of[bag] = number
            parts = []
            for chunk in tiles.scan([row for bag in batch for row in bag]):
                features = self.network.standardise(chunk.features)
                odd = self.strangeness(features) > self.calibration.unfamiliar_above
                parts.append((chunk.rows, chunk.places, self.logits(features).cpu(), odd.cpu()))
            held, places, own, odd = map(torch.cat, zip(*parts, strict=True))
            bags, fractions = Bags(owner_of[held], len(batch)), self.weights[FRACTION].cpu()
            pooled, decides = bags.logits(own, fractions), torch.zeros_like(odd)
            for index in range(1, len(self.classes)):
                won = (pooled.argmax(1) == index)[bags.owners]
                decides |= won & (bags.weights(own[:, index], float(fractions[index])) > 0)
            read = held.unique()
            logits[read] = pooled[owner_of[read]]
            strange[read] = (bags.sums(odd.float()) / bags.sizes)[owner_of[read]]
            deciding.index_add_(0, held, decides.long())
            if show:
                each = Predictions(self.classes, *self._verdicts(own, odd))
                show(Judged(held.numpy(), places.numpy(), each, decides.numpy()))
        return BagPredictions(
            self.classes, *self._verdicts(logits, strange > 0.5), deciding.numpy()
        )

    def answerer(
        self, samples: Sequence[Sample], cache: Path, notes: list[str]
    ) -> Callable[[Sequence[int]], Answers]:
        members = cast(Sequence[Member], samples)
        found = self.predict_bags(members, tiles := Tiles(self.network.backbone, members, cache))
        for row, cause in list(tiles.unreadable.items())[:1]:
            if len(tiles.unreadable) == len(members):
                raise TadaError(f"No image can be read. {members[row].path}: {cause}.")
            count = counted(len(tiles.unreadable), "unreadable image")
            notes.append(f"Left out of their bags: {count}, such as {members[row].name}.")
        return lambda rows: Answers.of(*per_bag([members[row] for row in rows], found.rows(rows)))

    def described(self) -> dict[str, Any]:
        return {
            "reading": "The output is for one tile. A bag's logit for a class is the mean of "
            "log(p / p of the first class) over the highest of its tiles: ceil(n x f) of n, for "
            "the class's entry f in `fractions`.",
            "fractions": [round(value, 6) for value in self.weights[FRACTION].tolist()],
        }

    def _assess(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """An unfamiliar tile keeps its probabilities: what is sought can be what makes it so."""
        unfamiliar = self.strangeness(features) > self.calibration.unfamiliar_above
        return self.logits(features).softmax(1), unfamiliar

    def _verdicts(self, logits: Tensor, unfamiliar: Tensor) -> tuple[Any, Any, Any, Any]:
        p = logits.softmax(1)
        uncertainty = torch.special.entr(p).sum(1) / math.log(len(self.classes))
        review = unfamiliar | ~(p.amax(1) >= self.calibration.review_below)
        return p.numpy(), uncertainty.clamp(0, 1).numpy(), review.numpy(), unfamiliar.numpy()


def _batches(members: Sequence[Member], bags: list[list[int]]) -> list[list[list[int]]]:
    sizes = np.cumsum([sum(members[row].size for row in bag) for bag in bags])
    batches: dict[int, list[list[int]]] = {}
    for bag, total in zip(bags, sizes, strict=True):
        batches.setdefault(total // TILES_TO_POOL, []).append(bag)
    return list(batches.values())
