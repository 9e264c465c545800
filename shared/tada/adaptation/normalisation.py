"""BatchNorm with a site's own statistics, which never leave the site (as in FedBN)."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from tada.adaptation.image_site import ImageSite
from tada.encoders.batches import send
from tada.encoders.encoder import Encoder

MOST_IMAGES, BATCH = 512, 64


def batch_norms(encoder: Encoder) -> list[nn.BatchNorm2d]:
    """The layers that keep running statistics, from the input on."""
    layers = (layer for layer in encoder.modules() if isinstance(layer, nn.BatchNorm2d))
    return [layer for layer in layers if layer.track_running_stats]


def batches(site: ImageSite, generator: torch.Generator, most: int) -> Iterator[Tensor]:
    """Up to ``most`` of the site's images at random, as the encoder takes them."""
    rows = torch.randperm(len(site.pool.samples), generator=generator)[:most]
    for batch in rows.tensor_split(max(1, len(rows) // BATCH)):
        yield site.source.backbone.normalise(send(site.pixels(batch), site.source.device) / 255)


def estimate_statistics(site: ImageSite, encoder: Encoder, seed: int) -> None:
    """Give ``encoder``'s BatchNorm the site's statistics (AdaBN; Li et al., 2016)."""
    if len(site.pool.samples) < 2:
        return
    layers = batch_norms(encoder)
    for layer in layers:
        layer.train()
    for count, images in enumerate(batches(site, torch.Generator().manual_seed(seed), MOST_IMAGES)):
        for layer in layers:
            layer.momentum = 1 / (count + 1)
        encoder(images)
    encoder.eval()
