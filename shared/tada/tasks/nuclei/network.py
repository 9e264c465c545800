"""A HoVer-Net-style network: a timm encoder, a decoder, and three 1x1 heads.

Unlike HoVer-Net's, the heads share one decoder, which ends at half the image's resolution. That is
what lets it train on two cores.
"""

from typing import Any, NamedTuple

import timm
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tada.encoders.device import mixed_precision
from tada.encoders.loaders.timm import default_config
from tada.runtime.errors import TadaError

STRIDE = 32
"""The sides of what the network reads are multiples of this."""

DISTANCES = 3
"""A pixel's horizontal and vertical offset from its nucleus's centre, and its depth in it."""


class Maps(NamedTuple):
    """The heads' outputs, each ``(images, channels, height, width)``."""

    foreground: Tensor
    distances: Tensor
    types: Tensor


class Body(nn.Module):
    """Encoder and decoder.

    Args:
        stages: How many of the encoder's stages are kept, from the input.
        width: The number of the decoder's channels at its finest level.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, backbone: str, stages: int, width: int, *, pretrained: bool) -> None:
        super().__init__()
        config = default_config(backbone)
        self.encoder = _encoder(backbone, stages, pretrained)
        given = self.encoder.feature_info.channels()
        widths = [width * (level + 1) for level in range(stages)]
        self.lateral = nn.ModuleList(map(_unit, given, widths, [1] * stages))
        self.narrow = nn.ModuleList(map(_unit, widths[1:], widths, [1] * stages))
        self.mix = nn.ModuleList(
            nn.Sequential(*(_unit(w, w, 3) for _ in range(2 if level else 1)))
            for level, w in enumerate(widths[:-1])
        )
        for name in ("mean", "std"):
            self.register_buffer(name, torch.tensor(getattr(config, name)).view(3, 1, 1))
        self.to(memory_format=torch.channels_last)

    def forward(self, pixels: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        """The encoder's and the decoder's features, finest first, of pixels from 0 to 1."""
        images = ((pixels - self.mean) / self.std).contiguous(memory_format=torch.channels_last)
        with mixed_precision(pixels.device):
            encoded = self.encoder(images)
            decoded = [self.lateral[-1](encoded[-1])]
            for level in reversed(range(len(self.mix))):
                coarse = resized(self.narrow[level](decoded[0]), encoded[level].shape[2:])
                decoded.insert(0, self.mix[level](coarse + self.lateral[level](encoded[level])))
        return [level.float() for level in encoded], [level.float() for level in decoded]


class Heads(nn.Module):
    def __init__(self, width: int, classes: int) -> None:
        super().__init__()
        self.foreground = nn.Conv2d(width, 2, 1)
        self.distances = nn.Conv2d(width, DISTANCES, 1)
        self.types = nn.Conv2d(2 * width, classes, 1)

    def forward(self, decoded: list[Tensor], size: torch.Size) -> Maps:
        maps = self.foreground(decoded[0]), self.distances(decoded[0]), self.types(decoded[1])
        return Maps(*(resized(found, size) for found in maps))


def resized(maps: Tensor, size: torch.Size) -> Tensor:
    return F.interpolate(maps, size, mode="bilinear")


def _unit(given: int, made: int, side: int) -> nn.Module:
    convolution = nn.Conv2d(given, made, side, padding=side // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(made), nn.ReLU(inplace=True))


def _encoder(name: str, stages: int, pretrained: bool) -> Any:
    unfit = TadaError(
        f'model.backbone: "{name}" does not have {stages} stages of falling resolution '
        "(nuclei.stages), which nuclei need. Choose a convolutional one, such as resnet18."
    )
    options: dict[str, Any] = {"features_only": True, "out_indices": range(stages)}
    try:
        untrained: Any = timm.create_model(name, **options)
    except (RuntimeError, IndexError, AssertionError) as error:
        raise unfit from error
    reductions = untrained.feature_info.reduction()
    falling = len(set(reductions)) == stages and STRIDE % reductions[-1] == 0
    if not falling or default_config(name).fixed_input_size:
        raise unfit
    try:
        return timm.create_model(name, pretrained=pretrained, **options)
    except Exception as error:  # the hub's client and timm raise many kinds
        raise TadaError(
            f'model.backbone: could not get "{name}" from huggingface.co '
            f"({str(error).splitlines()[0]}). Check the name and the connection."
        ) from error
