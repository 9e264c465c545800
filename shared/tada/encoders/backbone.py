"""A timm model as a function from pixels to one feature vector."""

import hashlib
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Self

import timm
import torch
from timm.models import VisionTransformer
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from tada.encoders.batches import Batches
from tada.encoders.centre import central_mean, close_up
from tada.encoders.device import mixed_precision, pick_device, takes_bfloat16
from tada.encoders.preprocessing import Preprocessing
from tada.package.file import Package
from tada.runtime.errors import TadaError, did_you_mean

CPU_BATCH, GPU_BATCH = 16, 128

BFLOAT16, TRIED_IN_BFLOAT16 = "bfloat16", "vit_small_patch16_224"
"""A CPU embeds in bfloat16 only with the model on which its cost in accuracy has been measured."""

_FILLS = {"kaiming_uniform_", "uniform_", "normal_", "erfinv_", "mul_", "add_", "clamp_"}
"""What PyTorch and timm initialise weights with."""


class Backbone(nn.Module):
    """Pooled outputs of the blocks named by ``taps``, or without taps the model's last layer.

    The model always stays in evaluation mode. BatchNorm thus keeps the source's statistics, so
    that every site computes the same function of the weights and averaging them is sound.

    Args:
        centred: Pool mostly over the middle, and average with a second pass on a close-up of it.
    """

    arithmetic = ""
    """Names a way to compute the features that gives other values than the usual one."""

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        model: Any,
        taps: Sequence[int],
        preprocessing: Preprocessing,
        *,
        centred: bool = False,
    ) -> None:
        super().__init__()
        if taps:
            model.prune_intermediate_layers(list(taps), prune_norm=False, prune_head=True)
        self.model: Any = model.eval().requires_grad_(False)
        self.taps, self.preprocessing, self.centred = list(taps), preprocessing, centred
        for name in ("mean", "std"):
            values = torch.tensor(getattr(preprocessing, name))
            self.register_buffer(name, values.view(3, 1, 1), persistent=False)

    @classmethod
    def of(cls, package: Package, device: str) -> Self:
        """The backbone in a package. Nothing is downloaded."""
        info = package.info
        with _Uninitialised():
            model = create_model(
                info.backbone, info.preprocessing.size, pretrained=False, classes=0
            )
        backbone = cls(model, info.taps, info.preprocessing, centred=info.centred)
        weights = {name: torch.from_numpy(a) for name, a in package.part("backbone").items()}
        backbone.model.load_state_dict(weights, assign=True)
        return backbone.requires_grad_(False).on(device)

    def on(self, device: str) -> Self:
        """Move to the device of this name, and take the arithmetic that suits it."""
        tried = self.taps and self.model.pretrained_cfg["architecture"] == TRIED_IN_BFLOAT16
        if tried and takes_bfloat16(device):
            self.arithmetic = BFLOAT16
        return self.to(pick_device(device))

    @property
    def device(self) -> torch.device:
        return self.mean.device

    @cached_property
    def batches(self) -> Batches:
        return Batches(self.device, CPU_BATCH if self.device.type == "cpu" else GPU_BATCH)

    @cached_property
    def width(self) -> int:
        """The length of an image's features."""
        with torch.no_grad():
            return self(self.blank()).shape[1]

    @cached_property
    def key(self) -> str:
        """A digest of all that the features depend on, besides the image."""
        settings = self.preprocessing.model_dump(include={"size", "mean", "std"})
        way = self.arithmetic + "float16" * (self.device.type == "cuda") + "centred" * self.centred
        digest = hashlib.sha256((repr((settings, self.taps)) + way).encode())
        for name, weight in sorted(self.model.state_dict().items()):
            digest.update(name.encode())
            digest.update(weight.cpu().contiguous().numpy().data)
        return digest.hexdigest()[:32]

    def blocks(self) -> tuple[tuple[str, ...], ...]:
        """The parameters' names, block by block. A final norm goes with the last block."""
        groups = timm.models.group_parameters(self.model, self.model.group_matcher())
        blocks = [tuple(names) for _, names in sorted(groups.items())]
        if len(blocks) > 1 and all(self.model.get_parameter(n).ndim == 1 for n in blocks[-1]):
            blocks[-2:] = [blocks[-2] + blocks[-1]]
        return tuple(blocks)

    def normalise(self, pixels: Tensor) -> Tensor:
        """From pixels between 0 and 1 to what :meth:`forward` takes."""
        return (pixels - self.mean) / self.std

    def blank(self) -> Tensor:
        """A batch of one image, for :meth:`forward`."""
        return self.mean.new_zeros(1, 3, self.preprocessing.size, self.preprocessing.size)

    def infer(self, images: Tensor) -> Tensor:
        """:meth:`forward`, where no gradient is needed."""
        with torch.autocast("cpu", torch.bfloat16, enabled=self.arithmetic == BFLOAT16):
            return self(images)

    def forward(self, images: Tensor) -> Tensor:
        views = [images, close_up(images)] if self.centred else [images]
        with mixed_precision(self.device):
            features = torch.cat(self._pooled(torch.cat(views)), 1).float()
        return features.unflatten(0, (len(views), -1)).mean(0)

    def _pooled(self, images: Tensor) -> list[Tensor]:
        if not self.taps:
            return [self.model.forward_head(self.model.forward_features(images), pre_logits=True)]
        options: dict[str, Any] = {"indices": self.taps, "intermediates_only": True}
        if not isinstance(self.model, VisionTransformer) or not self.model.has_class_token:
            maps = self.model.forward_intermediates(images, **options)
            return [self._mean(features) for features in maps]
        tokens: Any = self.model.forward_intermediates(
            images, norm=True, return_prefix_tokens=True, **options
        )
        return [x for patches, prefix in tokens for x in (prefix[:, 0], self._mean(patches))]

    def _mean(self, maps: Tensor) -> Tensor:
        return central_mean(maps.float()) if self.centred else maps.float().mean((2, 3))


class _Uninitialised(TorchFunctionMode):
    """Skips the random filling of parameters that are about to be replaced.

    The meta device would too, but some models compute tables that no state dict holds.
    """

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        target = args[0] if args else (kwargs or {}).get("tensor")
        if isinstance(target, nn.Parameter) and function.__name__ in _FILLS:
            return target
        return function(*args, **kwargs or {})


def default_config(name: str) -> Any:
    """timm's defaults for one of its own models. Names that reach a hub or a folder are refused."""
    if ":" in name or not timm.is_model(name):
        hint = did_you_mean(name, timm.list_models())
        raise TadaError(f'model.backbone: "{name}" is not a timm model.{hint}')
    try:
        return timm.get_pretrained_cfg(name) or timm.models.PretrainedCfg()
    except RuntimeError as error:
        hint = did_you_mean(name, timm.list_pretrained())
        raise TadaError(f'model.backbone: timm has no weights "{name}".{hint}') from error


def create_model(name: str, size: int, *, pretrained: bool, classes: int) -> Any:
    """A timm model for images of ``size`` pixels, with a classifier if ``classes`` is not 0."""
    sizing: dict[str, Any] = {"img_size": size} if default_config(name).fixed_input_size else {}
    return timm.create_model(name, pretrained=pretrained, num_classes=classes, **sizing)
