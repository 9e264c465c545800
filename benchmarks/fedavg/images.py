"""From a site's images to what it trains on, through the same backbone as TADA's.

    python -m fedavg.images JOB.json

writes each site's features, for the linear head.
"""

import sys
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from fedavg.plan import Plan
from fedavg.training import BATCH, Head, SiteData
from tada.adaptation.network import encoder_of
from tada.data import DataSettings, Sample, read_samples
from tada.encoders.device import takes_bfloat16
from tada.encoders.embedding import load_pixels
from tada.package.file import Package


class Network(nn.Module):
    """The source's backbone and head, all trainable, from pixels as bytes to logits."""

    def __init__(self, package: str, head: str) -> None:
        super().__init__()
        self.backbone, self.head = encoder_of(Package.load(Path(package)), "auto"), Head(head)
        own = {name: tensor.clone() for name, tensor in self.backbone.state_dict().items()}
        self.backbone.load_state_dict(own, assign=True)
        self.requires_grad_()

    def forward(self, pixels: Tensor) -> Tensor:
        with torch.autocast("cpu", torch.bfloat16, enabled=takes_bfloat16("auto")):
            features = self.backbone(self.backbone.normalise(pixels / 255))
        return self.head(features.float())


def samples_of(table: str) -> list[Sample]:
    return read_samples(DataSettings(data=Path(table)))


class SiteImages:
    """A site's images, and what the source's frozen model makes of them."""

    def __init__(self, plan: Plan, site: str) -> None:
        self.plan, self.samples = plan, samples_of(plan.tables[site])
        self.package = Package.load(plan.package)
        self.backbone = encoder_of(self.package, "auto")
        self.pixels = torch.from_numpy(np.array(load_pixels(self.backbone, self.samples)))

    def as_pixels(self, pseudo_labels: int) -> SiteData:
        rows, targets = self._examples(pseudo_labels)
        flips = [self.pixels[rows].flip(axes) for axes in ((), (2,), (3,), (2, 3))]
        return SiteData(torch.stack(flips), torch.tensor(targets), self.pixels)

    def as_features(self, pseudo_labels: int) -> SiteData:
        flips, targets, _ = self.as_pixels(pseudo_labels)
        return SiteData(torch.stack([self._embed(flip) for flip in flips]), targets, self._features)

    def _examples(self, pseudo_labels: int) -> tuple[list[int], list[int]]:
        train = {row: s.label for row, s in enumerate(self.samples) if s.split == "train"}
        examples = {row: self.plan.classes.index(label) for row, label in train.items() if label}
        if pseudo_labels:
            pool = torch.tensor([row for row in train if row not in examples])
            logits = Head(str(self.plan.head))(self._features[pool])
            confidence = logits[:, : len(self.package.taxonomy.source)].log_softmax(1)
            for target in self.plan.unlabelled:
                surest = pool[confidence[:, target].topk(pseudo_labels).indices]
                examples |= dict.fromkeys(surest.tolist(), target)
        return list(examples), list(examples.values())

    @cached_property
    def _features(self) -> Tensor:
        return self._embed(self.pixels)

    @torch.no_grad()
    def _embed(self, pixels: Tensor) -> Tensor:
        batches = (self.backbone.normalise(batch / 255) for batch in pixels.split(BATCH))
        return torch.cat([self.backbone.infer(batch).float() for batch in batches])


if __name__ == "__main__":
    plan, _, settings = Plan.load(sys.argv[1])
    for site in plan.tables:
        data = SiteImages(plan, site).as_features(settings.pseudo_labels)
        torch.save(tuple(data), plan.features(site))
