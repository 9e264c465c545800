"""A site's images as nuclei. Nothing is cached on disk."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from tada.adaptation.head import Head
from tada.adaptation.method import MethodState
from tada.adaptation.pool import Pool
from tada.adaptation.roles import Roles
from tada.adaptation.site import Site
from tada.adaptation.site_data import Outcome, SiteData
from tada.adaptation.site_model import Decision
from tada.data.masks.instances import Nuclei
from tada.data.sample import UnreadableImage
from tada.runtime.console import progress
from tada.runtime.errors import TadaError
from tada.tasks.nuclei import stain
from tada.tasks.nuclei.fields import load_pixels
from tada.tasks.nuclei.findings import Findings
from tada.tasks.nuclei.hierarchy import foreground_part
from tada.tasks.nuclei.model import NucleiModel, frozen_network
from tada.tasks.nuclei.site import NucleiSite, TypeHead
from tada.tasks.nuclei.tables import write_counts
from tada.tasks.nuclei.tiles import segment_image
from tada.tasks.nuclei.training_rows import BACKGROUND, NUCLEUS, Rows, TrainingRows

_PARTIAL = (
    "Some test images are only partly annotated. Nuclei that are wrongly found in the rest of them "
    "are not counted, so the scores are too high."
)


@dataclass(eq=False)
class NucleiData(SiteData[NucleiSite]):
    def __post_init__(self) -> None:
        self._network = frozen_network(self.package, self.device)
        train = [sample for sample in self.samples if sample.split == "train"]
        self._rows = TrainingRows(self._network, train, self.recipe)
        causes = {s: s.problem for s in self.samples if s.problem} | self._rows.unreadable
        self.unreadable = {row: causes[s] for row, s in enumerate(self.samples) if s in causes}
        self._readable = sum(sample not in causes for sample in train)
        if self._readable and not self._rows.nuclei.labels:
            raise TadaError(
                f"{self.samples[0].place}: the source's model finds no nucleus in this site's "
                "training images, and none is annotated. Check their scale (`image_mpp`), or "
                "annotate some."
            )

    def site(self, rows: Sequence[int], classes: tuple[str, ...]) -> NucleiSite | None:
        found, network, taxonomy = self._rows, self._network, self.package.taxonomy
        if len(rows) < self._readable:
            found = TrainingRows(network, [self.samples[row] for row in rows], self.recipe)
        if not found.nuclei.labels:
            return None
        weights, seen = network.source_weights(classes, self.recipe), self.seen(classes)
        allows = {
            name: taxonomy.meanings(name, classes) for name in set(found.nuclei.labels) if name
        }
        both = torch.eye(2, device=network.device)
        ground = Site(
            classes=(BACKGROUND, NUCLEUS),
            pool=_pool(
                found.ground, {BACKGROUND: [True, False], NUCLEUS: [False, True]}, [True] * 2
            ),
            head=Head(Roles(both, both[0] < 0)),
            source=network.foreground,
            source_weights=foreground_part(weights),
            seen=both[0] >= 0,
        )
        return NucleiSite(
            classes=classes,
            pool=_pool(found.nuclei, allows, seen),
            head=TypeHead(Roles.of(taxonomy, classes, network.device)),
            source=network.types,
            source_weights=weights,
            seen=ground.seen.new_tensor(seen),
            pixels=torch.cat(found.nuclei.pixels),
            ground=ground,
        )

    def model(
        self, site: NucleiSite, state: MethodState, possible: Tensor, decision: Decision
    ) -> NucleiModel:
        factors = self._rows.stain
        weights = state.weights | site.source.tensors({"stain": factors})
        if (factors != stain.UNCHANGED).any():
            matched = "Images get {:.2f} times their haematoxylin and {:.2f} times their eosin"
            reason = f"{decision.reason} {matched.format(*factors)}, to match the source's."
            decision = replace(decision, reason=reason)
        weights |= {"possible": possible.float()}
        return NucleiModel(self.package, self.device, site.classes, weights, decision)

    def predict(self, model: NucleiModel, *, every: bool = False) -> Findings:
        """What a model finds in the annotated test images, or in ``every`` image."""
        scale, wanted = model.preprocessing.scale, [every or s.is_scored for s in self.samples]

        def each_image() -> Iterator[Nuclei | None]:
            with progress("Predicting", sum(wanted)) as advance:
                for row, sample in enumerate(self.samples):
                    try:
                        pixels = load_pixels(sample, scale) if wanted[row] else None
                    except UnreadableImage as error:
                        self.unreadable[row], pixels = error.cause, None
                    yield None if pixels is None else segment_image(model.segment, pixels)
                    advance(wanted[row])

        return Findings.of(self.samples, model.classes, each_image(), scale)

    def outcome(self, site: NucleiSite, model: NucleiModel) -> Outcome:
        before = self.predict(NucleiModel.source_only(self.package, self.device))
        return Outcome(model, before, self.predict(model, every=True))

    def write_predictions(self, path: Path, predictions: Findings) -> None:
        write_counts(path, self.samples, predictions, self.unreadable)

    def summary(self, outcome: Outcome, used: Findings) -> dict[str, Any]:
        found = outcome.after
        totals = zip(found.classes, found.counts.sum(axis=0).tolist(), strict=True)
        partial = any(s.is_scored and s.masks and s.masks.complete is False for s in self.samples)
        return {
            "notes": [_PARTIAL] if partial else [],
            "data": {"unreadable": int((~found.seen).sum())},
            "predicted": {name: {"after": count} for name, count in totals},
        }


def _pool(rows: Rows, allows: dict[str, list[bool]], seen: list[bool]) -> Pool:
    return Pool.of(rows.samples, torch.cat(rows.means), rows.labels, allows, seen)
