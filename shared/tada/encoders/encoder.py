"""An encoder: a backbone with its preprocessing, as a function from pixels to one vector."""

import hashlib
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from tada.encoders.anatomy import Anatomy, Stages
from tada.encoders.batches import Batches
from tada.encoders.centre import close_up
from tada.encoders.checkpoint import load_into
from tada.encoders.device import (
    IN_8_BITS,
    Arithmetic,
    mixed_precision,
    pick_arithmetic,
    pick_device,
)
from tada.encoders.int8 import quantise, sharing_weights
from tada.encoders.layers import first_tensor, pool, recording, usual_taps, watch, watch_input
from tada.encoders.preprocessing import Preprocessing
from tada.encoders.spec import EncoderSpec
from tada.encoders.trained_head import HIDDEN, Hidden, find_head
from tada.recipe import ModelSettings
from tada.runtime.errors import TadaError
from tada.runtime.registry import Registry

ENCODERS = Registry("encoder", "tada.encoders.loaders")

CPU_BATCH, GPU_BATCH = 16, 128

INT8_BATCH = 8
"""With more images, malloc would return each layer's activations to the system, and ask anew."""

_KEYED = {"loader", "arguments", "options", "layers", "classifier", "hidden"}

_FILLS = {"kaiming_uniform_", "uniform_", "normal_", "erfinv_", "mul_", "add_", "clamp_"}
"""What PyTorch and timm initialise weights with."""


class Encoder(nn.Module):
    """The base of every loader, which needs only :meth:`build`.

    The model always stays in evaluation mode. BatchNorm thus keeps the source's statistics, so
    that every site computes the same function of the weights and averaging them is sound.

    Attributes:
        usual: The ``size``, ``mean`` and ``std`` where the config gives none.
        reads_middle_layers: Whether they are among the features even with no checkpoint.
        arithmetic: That of :meth:`infer`.
    """

    usual: ClassVar[dict[str, Any]] = {
        "size": 160,
        "mean": (0.485, 0.456, 0.406),
        "std": (0.229, 0.224, 0.225),
    }
    reads_middle_layers: ClassVar[bool] = False
    arithmetic = Arithmetic.USUAL

    mean: Tensor
    std: Tensor

    def __init__(self, spec: EncoderSpec, model: nn.Module) -> None:
        super().__init__()
        if spec.hidden:
            model.add_module(HIDDEN, Hidden(spec.hidden))
        self.model: Any = model.eval().requires_grad_(False)
        self.spec, self.preprocessing = spec, spec.preprocessing
        for name in ("mean", "std"):
            values = torch.tensor(getattr(spec.preprocessing, name))
            self.register_buffer(name, values.view(3, 1, 1), persistent=False)
        for name in spec.layers:
            watch(model, name, centred=spec.centred)
        if spec.classifier:
            watch_input(model, spec.classifier)

    @classmethod
    def build(cls, spec: EncoderSpec, *, pretrained: bool) -> nn.Module:
        """The model. A site asks for no ``pretrained`` weights, and then nothing is downloaded."""
        raise NotImplementedError

    @classmethod
    def at_source(
        cls, loader: str, settings: ModelSettings, source_size: int | None
    ) -> tuple[Self, dict[str, Tensor] | None]:
        """The encoder that the config asks for and, if the model was trained with one, its head."""
        name = settings.public_name
        with _blaming(settings):
            settings = cls.settled(settings)
            spec = cls.specify(loader, settings, source_size)
            model = cls.build(spec, pretrained=settings.pretrained and not settings.checkpoint)
            described = f"{name} at {spec.preprocessing.size} pixels"
            rest = load_into(model, settings.checkpoint, described) if settings.checkpoint else {}
            plain = cls(spec, model)
            anatomy = Anatomy(model, plain.pooled, torch.cat([plain.blank(), plain.blank() + 1]))
        classifier, head = find_head(model, anatomy, rest, settings, whole=plain.has_classifier)
        parts: dict[str, Any] = {
            "backbone": name,
            "classifier": classifier,
            "hidden": head.hidden if head else (),
        }
        parts |= {"trained_head": bool(head), "centred": spec.centred and not head}
        parts |= plain.tapped(settings, anatomy, head=bool(head))
        encoder = cls(spec.model_copy(update=parts), model)
        if head and head.hidden:
            model.get_submodule(HIDDEN).load_state_dict(head.tensors)
        return encoder, head.per_class(encoder.width) if head else None

    @classmethod
    def settled(cls, settings: ModelSettings) -> ModelSettings:
        """The settings, with whatever the loader reads from the model's own files."""
        return settings

    @classmethod
    def specify(cls, loader: str, settings: ModelSettings, source_size: int | None) -> EncoderSpec:
        """All that :meth:`build` needs."""
        return cls.describe(loader, settings, source_size, cls.usual)

    @classmethod
    def downloaded(cls, settings: ModelSettings) -> Path | None:
        """The file or folder that the pretrained weights came from, if the loader knows it."""
        return None

    @property
    def has_classifier(self) -> bool:
        """Whether the model may end in a linear layer that gives logits, and no features."""
        return False

    def stages(self, anatomy: Anatomy) -> Stages:
        return anatomy.stages()

    def tapped(self, settings: ModelSettings, anatomy: Anatomy, *, head: bool) -> dict[str, Any]:
        """The fields of the spec that add middle layers to the features.

        Of a CNN's last three stages, the last is already what the model's own features are made of.
        """
        if not (head or self.reads_middle_layers or settings.taps):
            return {}
        names, transformer = self.stages(anatomy)
        taps = chosen_taps(settings, len(names), transformer=transformer, stages=3)
        taps = taps[:-1] if settings.taps is None and not transformer else taps
        return {"layers": tuple(names[tap] for tap in taps)}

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
            close_up=False,
            preprocessing=Preprocessing(**steps),
        )

    @property
    def tried_in_low_precision(self) -> bool:
        """Whether what each :class:`Arithmetic` costs in accuracy is measured, and is small."""
        return False

    def halve_last_blocks(self) -> None:
        """Have the last blocks work on half of the patches, if the loader can."""

    def on(self, device: str) -> Self:
        """Move to the device of this name, and take the arithmetic that suits it."""
        self.arithmetic = pick_arithmetic(device, tried=self.tried_in_low_precision)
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
            + ("centred" if self.spec.close_up else "middle") * self.spec.centred
        )
        way += self.spec.model_dump_json(include=_KEYED, exclude_defaults=True)[1:-1]
        digest = hashlib.sha256((repr((settings, list(self.spec.taps))) + way).encode())
        for name, weight in sorted(self.model.state_dict().items()):
            digest.update(name.encode())
            digest.update(weight.cpu().contiguous().numpy().data)
        return digest.hexdigest()[:32]

    def blocks(self) -> tuple[tuple[str, ...], ...]:
        """The parameters' names, block by block from the input, for ``training.depth``.

        A final norm goes with the last block.
        """
        blocks = [tuple(names) for names in self.grouped()]
        if len(blocks) > 1 and all(self.model.get_parameter(n).ndim == 1 for n in blocks[-1]):
            blocks[-2:] = [blocks[-2] + blocks[-1]]
        return tuple(blocks)

    def grouped(self) -> Iterator[Iterable[str]]:
        """The parameters' names, by their start: up to the number in a list, or the first dot."""
        classifier = f"{self.spec.classifier}."
        names = (n for n, _ in self.model.named_parameters() if not n.startswith(classifier))
        starts = groupby(names, lambda name: re.findall(r"^(?:.*?\.\d+(?=\.)|[^.]*)", name)[0])
        return (block for _, block in starts)

    def pooled(self, images: Tensor) -> Tensor:
        """``(images, width)``, from normalised pixels."""
        return pool(first_tensor(self.model(images)))

    def normalise(self, pixels: Tensor) -> Tensor:
        """From pixels between 0 and 1 to what :meth:`forward` takes."""
        return (pixels - self.mean) / self.std

    def blank(self) -> Tensor:
        """A batch of one image, for :meth:`forward`."""
        return self.mean.new_zeros(1, 3, self.preprocessing.size, self.preprocessing.size)

    def infer(self, images: Tensor) -> Tensor:
        """:meth:`forward`, where no gradient is needed. Only this is ever quantised."""
        if self.arithmetic in IN_8_BITS.values():
            # Rounding would magnify the last bits, which in other models may depend on the batch.
            size = INT8_BATCH if self.tried_in_low_precision else 1
            return torch.cat([self._int8(some) for some in images.split(size)])
        with torch.autocast("cpu", torch.bfloat16, enabled=self.arithmetic == Arithmetic.BFLOAT16):
            return self(images)

    def forward(self, images: Tensor) -> Tensor:
        views = [images, close_up(images)] if self.spec.centred and self.spec.close_up else [images]
        with mixed_precision(self.device):
            features = self._features(torch.cat(views))
        return features.unflatten(0, (len(views), -1)).mean(0)

    def _features(self, images: Tensor) -> Tensor:
        with recording() as recorded:
            last = self.pooled(images)
        last = recorded[self.spec.classifier] if self.spec.classifier else last
        last = getattr(self.model, HIDDEN).layers(last) if self.spec.hidden else last
        return torch.cat([*(recorded[name] for name in self.spec.layers), last.float()], 1)

    @cached_property
    def _int8(self) -> Self:
        twin = sharing_weights(self)
        if self.arithmetic == Arithmetic.INT8_HALVED and self.tried_in_low_precision:
            twin.halve_last_blocks()
        quantise(twin, self.preprocessing.size)
        return twin


class WholeModel(Encoder):
    """Any module from normalised images to logits, probabilities, features, maps or tokens."""

    usual = Encoder.usual | {"size": 224}
    reads_middle_layers = True

    @property
    def has_classifier(self) -> bool:
        return True


def loader_named(name: str) -> type[Encoder]:
    """A plug-in may also be a module's class, or a function that makes the module."""
    found = ENCODERS[name]
    if isinstance(found, type) and issubclass(found, Encoder):
        return found

    class PlugIn(WholeModel):
        @classmethod
        def build(cls, spec: EncoderSpec, *, pretrained: bool) -> nn.Module:
            return found(**spec.arguments)

    return PlugIn


def chosen_taps(
    settings: ModelSettings, blocks: int, *, transformer: bool, stages: int = 2
) -> tuple[int, ...]:
    if settings.taps is None:
        return usual_taps(blocks, transformer=transformer, stages=stages)
    if max(settings.taps, default=-1) >= blocks:
        raise TadaError(
            f"model.taps: {settings.public_name} has only the blocks 0 to {blocks - 1}."
        )
    return tuple(sorted(set(settings.taps)))


def source_encoder(
    settings: ModelSettings, source_size: int | None, seed: int
) -> tuple[Encoder, dict[str, Tensor] | None]:
    """:meth:`Encoder.at_source`, by the loader that a name such as ``LOADER:NAME`` starts with."""
    loader = _loader_of(settings)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        return loader_named(loader).at_source(loader, settings, source_size)


def source_spec(settings: ModelSettings) -> EncoderSpec:
    """What is known of :func:`source_encoder`'s encoder before it is built, such as its input."""
    with _blaming(settings):
        loader = loader_named(name := _loader_of(settings))
        return loader.specify(name, loader.settled(settings), None)


def original_weights(settings: ModelSettings) -> Path | None:
    """The file or folder that :func:`source_encoder` took the weights from, if that is known."""
    with _blaming(settings):
        return settings.local_weights or loader_named(_loader_of(settings)).downloaded(settings)


def load_encoder(spec: EncoderSpec, weights: Mapping[str, np.ndarray], device: str) -> Encoder:
    """The encoder of a package, which names its loader and holds no code."""
    loader = loader_named(spec.loader)
    if spec.named_weights.keys() - weights.keys():
        raise spec.lacks_weights()
    with _Uninitialised():
        encoder = loader(spec, loader.build(spec, pretrained=False))
    tensors = {name: torch.from_numpy(array) for name, array in weights.items()}
    try:
        encoder.model.load_state_dict(tensors, assign=True)
    except RuntimeError as error:
        raise TadaError(
            f'The package does not fit {spec.backbone} as "{spec.loader}" builds it here. Install '
            f"the source's version of that library.\n{str(error).splitlines()[1].strip()[:300]}"
        ) from error
    return encoder.requires_grad_(False).on(device)


def _loader_of(settings: ModelSettings) -> str:
    prefix = settings.backbone.partition(":")[0]
    return prefix if prefix in ENCODERS.names() else "timm"


@contextmanager
def _blaming(settings: ModelSettings) -> Iterator[None]:
    """The hub's client, and the libraries that build and run a model, raise many kinds of error."""
    try:
        yield
    except TadaError:
        raise
    except Exception as error:
        cause = " ".join(str(error).split())[:300]
        raise TadaError(
            f'model.backbone: "{settings.backbone}" could not be loaded and run '
            f"({type(error).__name__}: {cause}). Check the name, model.arguments and model.size; "
            "for a model on huggingface.co, also the connection and `hf auth login`."
        ) from error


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
