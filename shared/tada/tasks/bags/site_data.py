"""A site's bags. It learns from a bounded sample of their tiles, and predicts from all."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from tada.adaptation.head import Head
from tada.adaptation.method import MethodState
from tada.adaptation.network import network_of
from tada.adaptation.noisy_sums import patient_terms
from tada.adaptation.pool import Pool
from tada.adaptation.roles import Roles
from tada.adaptation.site_data import Outcome, SiteData
from tada.adaptation.site_model import Calibration, Decision
from tada.adaptation.weights import EXCLUDED
from tada.equations.dither import secret_of
from tada.equations.familiarity import spread, strangeness, strangeness_limit
from tada.equations.logistic import Axes
from tada.scores.destination import RUN_MAPS
from tada.tasks.bags.maps import write_decided
from tada.tasks.bags.model import BagModel
from tada.tasks.bags.pooling import Bags
from tada.tasks.bags.predictions import BagPredictions, per_bag, write_bags
from tada.tasks.bags.reading import Member, bags_of
from tada.tasks.bags.site import BagSite
from tada.tasks.bags.source_weights import source_weights
from tada.tasks.bags.tiles import Tiles

RANK = 64
TILES_FOR_SPREAD = 4096
NEAR = 1.15
"""A site resembles the source if its usual tile is at most so much stranger than the source's."""


@dataclass(eq=False)
class BagData(SiteData[BagSite]):
    Model = BagModel

    def __post_init__(self) -> None:
        self.network, self._members = (
            network_of(self.package, self.device),
            cast(Sequence[Member], self.samples),
        )
        self._tiles = Tiles(self.network.backbone, self._members, self.cache)
        self.unreadable = self._tiles.unreadable
        self._bags = bags_of(
            self._members, (r for r, s in enumerate(self.samples) if s.split == "train")
        )
        if self._bags:
            self._drawn = self._tiles.draw(self._bags)
            for part in self._drawn.tiles.features.split(TILES_FOR_SPREAD):
                part.copy_(self.network.standardise(part))

    def site(self, rows: Sequence[int], classes: tuple[str, ...]) -> BagSite:
        network, drawn, (chosen, pool) = self.network, self._drawn, self._pool(rows, classes)
        kept = chosen[drawn.owners]
        tiles = (drawn.tiles.features if kept.all() else drawn.tiles.features[kept]).to(
            network.device
        )
        owners, axes = (chosen.cumsum(0) - 1)[drawn.owners[kept]], Axes.of(tiles, RANK)
        sums = zip(pool.features.sum(1).tolist(), (s.label for s in pool.samples), strict=True)
        return BagSite(
            classes=classes,
            pool=pool,
            head=Head(Roles.of(self.package.taxonomy, classes, network.device)),
            source=network,
            source_weights=network.tensors(source_weights(self.package, classes, self.recipe)),
            seen=pool.named.new_tensor(self.seen(classes)),
            tiles=tiles,
            bags=Bags(owners.to(network.device), len(pool.samples)),
            axes=axes,
            scores=axes.scores(tiles),
            secret=secret_of(sums),
            resembles_source=self._resembles_source(tiles),
        )

    def patient_sums(self, rows: Sequence[int], classes: tuple[str, ...]) -> Iterator[np.ndarray]:
        """Of the bags' means over all their tiles, which no other patient's bags can change."""
        return patient_terms(self._pool(rows, classes)[1]) if rows else iter(())

    def model(
        self, site: BagSite, state: MethodState, possible: Tensor, decision: Decision
    ) -> BagModel:
        bias = state.weights["class/bias"].masked_fill(~possible, EXCLUDED)
        weights = state.weights | {"class/bias": bias}
        return BagModel(self.package, self.device, site.classes, weights, decision)

    def calibrated(self, site: BagSite, state: MethodState, model: BagModel) -> BagModel:
        tiles = _some(site.tiles)
        mean, scale = tiles.mean(0), spread(tiles)
        calibration = Calibration(unfamiliar_above=strangeness_limit((tiles - mean) / scale))
        weights = model.weights | {"familiar/mean": mean, "familiar/scale": scale}
        return replace(model, weights=weights, calibration=calibration)

    def predict(self, model: BagModel, *, every: bool = False) -> BagPredictions:
        tiles = self._tiles
        if model.package != self.package:
            tiles = Tiles(model.network.backbone, self._members, self.cache)
        members, decided = self._members, []
        if not every:
            rows = [row for row, sample in enumerate(members) if sample.is_scored]
            return model.predict_bags(members, tiles, rows)
        found = model.predict_bags(
            members, tiles, show=lambda j: decided.extend(j.decided(members))
        )
        return replace(found, decided=decided)

    def outcome(self, site: BagSite, model: BagModel) -> Outcome:
        before = self.predict(BagModel.source_only(self.package, self.device))
        return Outcome(model, before, self.predict(model, every=True))

    def write_predictions(self, path: Path, predictions: BagPredictions) -> None:
        write_bags(path, self._members, predictions, self.unreadable)
        write_decided(path.with_name(RUN_MAPS), self._members, predictions.decided)

    def summary(self, outcome: Outcome, used: BagPredictions) -> dict[str, Any]:
        counts, review = (
            Counter(per_bag(self.samples, outcome.after)[1].labels),
            per_bag(self.samples, used)[1].review,
        )
        data = {"bags": len(review), "bags_to_review": int(review.sum())}
        return {
            "data": data | {"unreadable": len(self.unreadable)},
            "predicted": {name: {"after": counts[name]} for name in outcome.after.classes},
        }

    def _resembles_source(self, tiles: Tensor) -> bool:
        """Unmeasured, a checkpoint is trusted, and a private head is not: it has no threshold."""
        if (usual := self.package.part("bags").get("strangeness")) is None:
            return not self.package.info.epsilon
        return float(strangeness(_some(tiles)).median()) < NEAR * float(usual[0])

    def _pool(self, rows: Sequence[int], classes: tuple[str, ...]) -> tuple[Tensor, Pool]:
        """Which of the training bags have any of ``rows``, and those as a pool."""
        wanted, taxonomy = set(rows), self.package.taxonomy
        chosen = torch.tensor([not wanted.isdisjoint(bag) for bag in self._bags])
        firsts = [
            self.samples[bag[0]] for bag, keep in zip(self._bags, chosen, strict=True) if keep
        ]
        labels = [sample.label for sample in firsts]
        allows = {label: taxonomy.meanings(label, classes) for label in set(labels) if label}
        means = self.network.standardise(self._drawn.means[chosen])
        return chosen, Pool.of(firsts, means, labels, allows, self.seen(classes))


def _some(tiles: Tensor) -> Tensor:
    return tiles[:: len(tiles) // TILES_FOR_SPREAD + 1]
