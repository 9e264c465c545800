"""The source's network: a backbone from the model hub, or the user's own trained checkpoint."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from statistics import median_low
from typing import Any

import timm
import torch
from PIL import Image
from timm.models import VisionTransformer
from torch import nn

from tada.adaptation.weights import Weights
from tada.data.images.loading import load_image
from tada.data.sample import Sample, UnreadableImage
from tada.encoders.backbone import Backbone, create_model, default_config
from tada.encoders.centre import are_centred
from tada.encoders.preprocessing import Preprocessing
from tada.recipe import ModelSettings, Recipe
from tada.runtime.console import notices
from tada.runtime.errors import TadaError

DEFAULT_SIZE = 160
SIZED_IMAGES, VIEWED_IMAGES = 16, 128


def suited(samples: Sequence[Sample], recipe: Recipe) -> tuple[ModelSettings, int | None]:
    """The model's settings for these source images, and the images' median shorter side.

    Under differential privacy nothing is read off the images, since it would have no noise.
    """
    settings = recipe.model
    if any(sample.slide for sample in samples):
        return settings, settings.scale.side
    if recipe.package.epsilon:
        return settings, None
    if settings.centred is None and not settings.checkpoint:
        centred = are_centred(_some_images(samples, VIEWED_IMAGES))
        settings = settings.model_copy(update={"centred": centred})
        if centred:
            notices.print(
                "The images have their subject in the middle, so the model looks closer at it. "
                "If all parts count, as in tissue, set `model.centred: false` and prepare anew."
            )
    sides = [min(image.size) for image in _some_images(samples, SIZED_IMAGES)]
    return settings, median_low(sides) if sides else None


def source_model(
    settings: ModelSettings, source_size: int | None, seed: int
) -> tuple[Backbone, Weights | None]:
    """The backbone, and a checkpoint's head. A checkpoint keeps the size that it was made for."""
    defaults, own = default_config(settings.backbone), settings.checkpoint is not None
    size = settings.size or (defaults.input_size[-1] if own else DEFAULT_SIZE)
    preprocessing = Preprocessing(
        size=size,
        mean=settings.mean or defaults.mean,
        std=settings.std or defaults.std,
        source_size=source_size or size,
        mpp=settings.mpp,
    )
    if settings.checkpoint:
        model, head = _trained(settings, settings.checkpoint, size)
        return Backbone(model, (), preprocessing), head
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        model = _pretrained(settings, size)
    taps = _taps(model, settings)
    return Backbone(model, taps, preprocessing, centred=bool(settings.centred)), None


def _some_images(samples: Sequence[Sample], most: int) -> Iterator[Image.Image]:
    for sample in samples[:: len(samples) // most + 1]:
        with suppress(UnreadableImage):
            yield load_image(sample)


def _pretrained(settings: ModelSettings, size: int) -> Any:
    try:
        return create_model(settings.backbone, size, pretrained=settings.pretrained, classes=0)
    except TadaError:
        raise
    except Exception as error:  # the hub's client and timm raise many kinds
        raise TadaError(
            f'model.backbone: could not get "{settings.backbone}" from huggingface.co at '
            f"{size} pixels ({str(error).splitlines()[0]}). Check the name and the connection."
        ) from error


def _taps(model: Any, settings: ModelSettings) -> tuple[int, ...]:
    """The middle and upper blocks of a ViT, or the last two stages of another model.

    They tell medical images apart better than the last layer, which is fitted to everyday objects.
    """
    if not hasattr(model, "prune_intermediate_layers"):
        return ()
    blocks = len(model.feature_info)
    if settings.taps is None:
        if isinstance(model, VisionTransformer):
            return tuple(sorted({(blocks - 1) * 2 // 5, (blocks - 1) * 3 // 4}))
        return tuple(range(blocks)[-2:])
    if max(settings.taps, default=0) >= blocks:
        raise TadaError(f"model.taps: {settings.backbone} has only the blocks 0 to {blocks - 1}.")
    return tuple(sorted(set(settings.taps)))


def _trained(settings: ModelSettings, path: Path, size: int) -> tuple[Any, Weights]:
    if not path.is_file():
        raise TadaError(f"model.checkpoint: {path} does not exist.")
    try:
        weights = timm.models.load_state_dict(str(path), weights_only=True)
    except Exception as error:  # torch.load raises whatever its unpickler meets
        raise TadaError(
            f"model.checkpoint: {path} is not a plain state dict. Save the model with "
            "`torch.save(model.state_dict(), path)`, or as safetensors."
        ) from error
    model = create_model(settings.backbone, size, pretrained=False, classes=len(settings.classes))
    try:
        model.load_state_dict(weights)
    except RuntimeError as error:
        raise TadaError(
            f"model.checkpoint: {path} does not fit {settings.backbone} with "
            f"{len(settings.classes)} classes at {size} pixels. Check model.backbone, "
            f"model.classes and model.size.\n{str(error).splitlines()[1].strip()[:300]}"
        ) from error
    layer = model.get_classifier()
    if not isinstance(layer, nn.Linear | nn.Conv2d):
        raise TadaError(f"model.checkpoint: {settings.backbone} has no single linear classifier.")
    bias = torch.zeros(len(layer.weight)) if layer.bias is None else layer.bias.detach()
    model.reset_classifier(0)
    return model, {"weight": layer.weight.detach().flatten(1), "bias": bias}
