"""An encoder: a backbone with its preprocessing, as a function from pixels to one vector."""

import hashlib
from collections.abc import Mapping
from functools import cached_property
from itertools import groupby
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from tada.encoders.batches import Batches
from tada.encoders.centre import close_up
from tada.encoders.device import mixed_precision, pick_device, takes_bfloat16
from tada.encoders.int8 import Int8Session
from tada.encoders.layers import recording, watch
from tada.encoders.preprocessing import Preprocessing
from tada.encoders.spec import EncoderSpec
from tada.recipe import ModelSettings
from tada.runtime.errors import TadaError
from tada.runtime.registry import Registry

ENCODERS = Registry("encoder", "tada.encoders.loaders")

CPU_BATCH, GPU_BATCH = 16, 128

BFLOAT16, INT8 = "bfloat16", "int8"

_KEYED = {"loader", "arguments", "options", "layers"}

_FILLS = {"kaiming_uniform_", "uniform_", "normal_", "erfinv_", "mul_", "add_", "clamp_"}
"""What PyTorch and timm initialise weights with."""


class Encoder(nn.Module):
    """The base of every loader, which needs only :meth:`build`.

    The model always stays in evaluation mode. BatchNorm thus keeps the source's statistics, so
    that every site computes the same function of the weights and averaging them is sound.

    Attributes:
        usual: The ``size``, ``mean`` and ``std`` where the config gives none.
        arithmetic: Names a way to compute the features that gives other values than the usual one.
    """

    usual: ClassVar[dict[str, Any]] = {
        "size": 160,
        "mean": (0.485, 0.456, 0.406),
        "std": (0.229, 0.224, 0.225),
    }
    arithmetic = ""

    mean: Tensor
    std: Tensor

    def __init__(self, spec: EncoderSpec, model: nn.Module) -> None:
        super().__init__()
        self.model: Any = model.eval().requires_grad_(False)
        self.spec, self.preprocessing = spec, spec.preprocessing
        for name in ("mean", "std"):
            values = torch.tensor(getattr(spec.preprocessing, name))
            self.register_buffer(name, values.view(3, 1, 1), persistent=False)
        for name in spec.layers:
            watch(model, name, centred=spec.centred)

    @classmethod
    def build(cls, spec: EncoderSpec, *, pretrained: bool) -> nn.Module:
        """The model. A site asks for no ``pretrained`` weights, and then nothing is downloaded."""
        raise NotImplementedError

    @classmethod
    def at_source(
        cls, loader: str, settings: ModelSettings, source_size: int | None
    ) -> tuple[Self, dict[str, Tensor] | None]:
        """The encoder that the config asks for and, if it names a checkpoint, its linear head."""
        if settings.checkpoint or settings.taps:
            raise TadaError(f'model.backbone: "{loader}" takes neither `checkpoint` nor `taps`.')
        spec = cls.describe(loader, settings, source_size, cls.usual)
        return cls(spec, cls.build(spec, pretrained=settings.pretrained)), None

    @staticmethod
    def describe(
        loader: str, settings: ModelSettings, source_size: int | None, usual: Mapping[str, Any]
    ) -> EncoderSpec:
        steps = {key: getattr(settings, key) or value for key, value in usual.items()}
        steps |= {"source_size": source_size or steps["size"], "mpp": settings.mpp}
        return EncoderSpec(
            loader=loader,
            backbone=settings.backbone,
            arguments=settings.arguments,
            centred=bool(settings.centred),
            preprocessing=Preprocessing(**steps),
        )

    @property
    def suits_bfloat16(self) -> bool:
        """Whether the cost in accuracy of embedding in bfloat16 has been measured, and is small."""
        return False

    def on(self, device: str) -> Self:
        """Move to the device of this name, and take the arithmetic that suits it."""
        if self.suits_bfloat16 and takes_bfloat16(device):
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
        way = (
            self.arithmetic
            + "float16" * (self.device.type == "cuda")
            + "centred" * self.spec.centred
        )
        way += self.spec.model_dump_json(include=_KEYED, exclude_defaults=True)[1:-1]
        digest = hashlib.sha256((repr((settings, list(self.spec.taps))) + way).encode())
        for name, weight in sorted(self.model.state_dict().items()):
            digest.update(name.encode())
            digest.update(weight.cpu().contiguous().numpy().data)
        return digest.hexdigest()[:32]

    def blocks(self) -> tuple[tuple[str, ...], ...]:
        """The parameters' names, block by block from the input, for ``training.depth``."""
        names = (name for name, _ in self.model.named_parameters())
        return tuple(tuple(block) for _, block in groupby(names, lambda n: n.partition(".")[0]))

    def pooled(self, images: Tensor) -> Tensor:
        """``(images, width)``, from normalised pixels."""
        return self.model(images)

    def normalise(self, pixels: Tensor) -> Tensor:
        """From pixels between 0 and 1 to what :meth:`forward` takes."""
        return (pixels - self.mean) / self.std

    def blank(self) -> Tensor:
        """A batch of one image, for :meth:`forward`."""
        return self.mean.new_zeros(1, 3, self.preprocessing.size, self.preprocessing.size)

    def infer(self, images: Tensor) -> Tensor:
        """:meth:`forward`, where no gradient is needed. Only this is ever quantised."""
        if self.arithmetic == INT8:
            return self._int8(images)
        with torch.autocast("cpu", torch.bfloat16, enabled=self.arithmetic == BFLOAT16):
            return self(images)

    def forward(self, images: Tensor) -> Tensor:
        views = [images, close_up(images)] if self.spec.centred else [images]
        with mixed_precision(self.device):
            features = self._features(torch.cat(views))
        return features.unflatten(0, (len(views), -1)).mean(0)

    def _features(self, images: Tensor) -> Tensor:
        with recording() as middle:
            last = self.pooled(images).float()
        return torch.cat([*(middle[name] for name in self.spec.layers), last], 1)

    @cached_property
    def _int8(self) -> Int8Session:
        return Int8Session(self.eval(), self.blank())


def source_encoder(
    settings: ModelSettings, source_size: int | None, seed: int
) -> tuple[Encoder, dict[str, Tensor] | None]:
    """:meth:`Encoder.at_source`, by the loader that a name such as ``LOADER:NAME`` starts with."""
    prefix = settings.backbone.partition(":")[0]
    loader = prefix if prefix in ENCODERS.names() else "timm"
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        return ENCODERS[loader].at_source(loader, settings, source_size)


def load_encoder(spec: EncoderSpec, weights: Mapping[str, np.ndarray], device: str) -> Encoder:
    """The encoder of a package, which names its loader and holds no code."""
    loader = ENCODERS[spec.loader]
    with _Uninitialised():
        encoder = loader(spec, loader.build(spec, pretrained=False))
    encoder.model.load_state_dict({k: torch.from_numpy(a) for k, a in weights.items()}, assign=True)
    return encoder.requires_grad_(False).on(device)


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
