"""A site's part in FedAvg. FLARE's client and the tuning loop both call it."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fedavg.plan import Settings

BATCH = 16


class SiteData(NamedTuple):
    """Pixels for the whole network, or features for a linear head.

    Attributes:
        flips: ``(4, examples, ...)``: the examples to train on, flipped in each way.
        targets: ``(examples,)``.
        images: ``(images, ...)``: those to predict.
    """

    flips: Tensor
    targets: Tensor
    images: Tensor


class Head(nn.Module):
    """A linear classifier of standardised features, from the file of its first weights."""

    mean: Tensor
    scale: Tensor

    def __init__(self, path: str) -> None:
        super().__init__()
        tensors = torch.load(path)
        self.weight, self.bias = nn.Parameter(tensors["weight"]), nn.Parameter(tensors["bias"])
        for name in ("mean", "scale"):
            self.register_buffer(name, tensors[name], persistent=False)

    def forward(self, features: Tensor) -> Tensor:
        return F.linear((features - self.mean) / self.scale, self.weight, self.bias)


class Trainer:
    """A site's optimisers, which keep their state from round to round."""

    def __init__(self, model: nn.Module, data: SiteData, settings: Settings) -> None:
        self.model, self.data, self.settings = model, data, settings
        self.random = torch.Generator().manual_seed(0)
        backbone = [p for name, p in model.named_parameters() if name.startswith("backbone.")]
        head = [p for name, p in model.named_parameters() if not name.startswith("backbone.")]
        self.optimisers: list[torch.optim.Optimizer] = [
            torch.optim.SGD(head, settings.head_rate, momentum=0.9)
            if settings.optimiser == "SGD"
            else torch.optim.Adam(head, settings.head_rate)
        ]
        if backbone:
            self.optimisers.append(torch.optim.AdamW(backbone, settings.backbone_rate, fused=True))

    def train(self) -> None:
        """One round's epochs, under a cross-entropy in which every class weighs the same."""
        flips, targets, _ = self.data
        for _ in range(self.settings.epochs):
            order = torch.randperm(len(targets), generator=self.random)
            for rows in order.tensor_split(max(1, round(len(order) / BATCH))):
                flipped = torch.randint(len(flips), rows.shape, generator=self.random)
                logits = self.model(flips[flipped, rows])
                counts = targets.bincount(minlength=logits.shape[1])
                if self.settings.masked:
                    logits = logits.masked_fill(counts == 0, -torch.inf)
                F.cross_entropy(logits, targets[rows], 1 / counts.clamp(min=1)).backward()
                for optimiser in self.optimisers:
                    optimiser.step()
                    optimiser.zero_grad()

    @torch.no_grad()
    def predict(self) -> list[int]:
        logits = torch.cat([self.model(batch) for batch in self.data.images.split(BATCH)])
        return logits.argmax(1).tolist()
