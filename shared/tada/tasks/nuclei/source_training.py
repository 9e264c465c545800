"""Training the whole network on the source's annotated images."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from tada.equations.segmentation import cross_entropy_and_dice, distance_loss
from tada.runtime.console import tracked
from tada.tasks.nuclei.maps import distance_maps
from tada.tasks.nuclei.network import Body, Heads, Maps
from tada.tasks.nuclei.settings import NucleiSettings
from tada.tasks.nuclei.views import restained, turned, window

NEAR_A_NUCLEUS = 0.75
"""The fraction of the crops that are drawn around a nucleus. The others lie anywhere."""


@dataclass(frozen=True)
class Annotated:
    """An image with its annotation.

    Attributes:
        types: The class of each number in ``instances``; -1 for number 0 and where there is none.
        known: The pixels that are annotated, as a nucleus or as background.
    """

    pixels: np.ndarray
    instances: np.ndarray
    types: np.ndarray
    known: np.ndarray


@torch.enable_grad()
def train(
    body: Body,
    heads: Heads,
    images: Sequence[Annotated],
    settings: NucleiSettings,
    seed: int,
    *,
    bfloat16: bool,
) -> None:
    """AdamW on crops that are flipped, turned and stained anew, with one cycle of the rate.

    Args:
        bfloat16: For the body on a CPU. A GPU always has mixed precision.
    """
    rng, steps = np.random.default_rng(seed), settings.source_steps
    own = [p for name, p in body.named_parameters() if not name.startswith("encoder.")]
    groups = [{"params": [*own, *heads.parameters()]}, {"params": body.encoder.parameters()}]
    rates = [settings.source_learning_rate, settings.encoder_learning_rate]
    optimiser = torch.optim.AdamW(groups, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, rates, steps + 20, pct_start=0.1)
    odds = np.sqrt([len(image.types) for image in images])
    body.train()
    for _ in tracked("Training the source's network", range(steps)):
        drawn = rng.choice(len(images), settings.source_batch_size, p=odds / odds.sum())
        crops = [_crop(images[index], settings.crop, rng) for index in drawn]
        pixels, *targets = (
            torch.from_numpy(np.stack(part)).to(body.mean.device)
            for part in zip(*crops, strict=True)
        )
        pixels = restained(pixels.permute(0, 3, 1, 2) / 255, rng)
        optimiser.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=bfloat16):
            decoded = body(pixels)[1]
        _loss(heads(decoded, pixels.shape[2:]), *targets).backward()
        optimiser.step()
        schedule.step()
    body.eval()


def _crop(image: Annotated, side: int, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    """Pixels, distance maps, types and the known pixels of a random square."""
    centre = rng.integers(image.instances.shape)
    if len(image.types) > 1 and rng.random() < NEAR_A_NUCLEUS:
        nucleus = np.argwhere(image.instances == rng.integers(1, len(image.types)))[0]
        centre = nucleus + rng.integers(-side // 3, side // 3, 2)
    turn = int(rng.integers(8))
    pixels, instances, known = (
        turned(window(array, centre, side), turn)
        for array in (image.pixels, image.instances, image.known)
    )
    return pixels, distance_maps(instances), image.types[instances], known.astype(np.float32)


def _loss(maps: Maps, distances: Tensor, types: Tensor, known: Tensor) -> Tensor:
    inside = distances[:, 2] > 0

    def classified(logits: Tensor, labels: Tensor, counted: Tensor) -> Tensor:
        targets = F.one_hot(labels[counted], logits.shape[1]).float()
        logits = logits.permute(0, 2, 3, 1)[counted]
        return cross_entropy_and_dice(logits, targets, torch.ones_like(logits[:, 0]))

    return (
        2 * classified(maps.foreground, inside.long(), known > 0)
        + 0.5 * classified(maps.types, types, types >= 0)
        + distance_loss(maps.distances, distances, known, inside.float())
    )
