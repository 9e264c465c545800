"""timm's own models, from the model hub or as the user's trained checkpoint."""

from pathlib import Path
from typing import Any, Self

import timm
import torch
from timm.models import VisionTransformer
from torch import Tensor, nn

from tada.encoders.centre import central_mean
from tada.encoders.encoder import Encoder
from tada.encoders.layers import usual_taps
from tada.encoders.spec import EncoderSpec
from tada.recipe import ModelSettings
from tada.runtime.errors import TadaError, did_you_mean

TRIED_IN_BFLOAT16 = "vit_small_patch16_224"


class TimmEncoder(Encoder):
    """Pooled outputs of the blocks named by ``taps``, or without taps the model's last layer."""

    def __init__(self, spec: EncoderSpec, model: Any) -> None:
        if spec.taps:
            model.prune_intermediate_layers(list(spec.taps), prune_norm=False, prune_head=True)
        super().__init__(spec, model)

    @classmethod
    def build(cls, spec: EncoderSpec, *, pretrained: bool) -> nn.Module:
        return create_model(
            spec.backbone, spec.preprocessing.size, pretrained=pretrained, classes=0
        )

    @classmethod
    def at_source(
        cls, loader: str, settings: ModelSettings, source_size: int | None
    ) -> tuple[Self, dict[str, Tensor] | None]:
        """A checkpoint keeps the size that it was made for."""
        config = default_config(settings.backbone)
        size = config.input_size[-1] if settings.checkpoint else cls.usual["size"]
        usual = {"size": size, "mean": config.mean, "std": config.std}
        spec = cls.describe(loader, settings, source_size, usual)
        if settings.checkpoint:
            model, head = _trained(settings, settings.checkpoint, spec.preprocessing.size)
            encoder = cls(spec.model_copy(update={"layers": _middle(model, settings)}), model)
            unread = encoder.width - head["weight"].shape[1]
            return encoder, head | {"weight": nn.functional.pad(head["weight"], (unread, 0))}
        model = _pretrained(settings, spec.preprocessing.size)
        return cls(spec.model_copy(update={"taps": _taps(model, settings)}), model), None

    @property
    def suits_bfloat16(self) -> bool:
        return (
            bool(self.spec.taps) and self.model.pretrained_cfg["architecture"] == TRIED_IN_BFLOAT16
        )

    def blocks(self) -> tuple[tuple[str, ...], ...]:
        """The parameters' names, block by block. A final norm goes with the last block."""
        groups = timm.models.group_parameters(self.model, self.model.group_matcher())
        blocks = [tuple(names) for _, names in sorted(groups.items())]
        if len(blocks) > 1 and all(self.model.get_parameter(n).ndim == 1 for n in blocks[-1]):
            blocks[-2:] = [blocks[-2] + blocks[-1]]
        return tuple(blocks)

    def pooled(self, images: Tensor) -> Tensor:
        return torch.cat(self._pooled(images), 1)

    def _pooled(self, images: Tensor) -> list[Tensor]:
        if not self.spec.taps:
            return [self.model.forward_head(self.model.forward_features(images), pre_logits=True)]
        options: dict[str, Any] = {"indices": list(self.spec.taps), "intermediates_only": True}
        if not isinstance(self.model, VisionTransformer) or not self.model.has_class_token:
            maps = self.model.forward_intermediates(images, **options)
            return [self._mean(features) for features in maps]
        tokens: Any = self.model.forward_intermediates(
            images, norm=True, return_prefix_tokens=True, **options
        )
        return [x for patches, prefix in tokens for x in (prefix[:, 0], self._mean(patches))]

    def _mean(self, maps: Tensor) -> Tensor:
        return central_mean(maps.float()) if self.spec.centred else maps.float().mean((2, 3))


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
    if not hasattr(model, "prune_intermediate_layers"):
        return ()
    blocks = len(model.feature_info)
    if settings.taps is None:
        return usual_taps(blocks, transformer=isinstance(model, VisionTransformer))
    if max(settings.taps, default=0) >= blocks:
        raise TadaError(f"model.taps: {settings.backbone} has only the blocks 0 to {blocks - 1}.")
    return tuple(sorted(set(settings.taps)))


def _middle(model: Any, settings: ModelSettings) -> tuple[str, ...]:
    """A CNN's last stage is left out: the head's own features are made of it."""
    names = [stage["module"] for stage in getattr(model, "feature_info", ())]
    transformer = isinstance(model, VisionTransformer)
    taps = usual_taps(len(names), transformer=transformer, stages=3)[: None if transformer else -1]
    taps = taps if settings.taps is None else _taps(model, settings)
    return tuple(names[tap] for tap in taps if names[tap] in dict(model.named_modules()))


def _trained(settings: ModelSettings, path: Path, size: int) -> tuple[Any, dict[str, Tensor]]:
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


ENCODER = TimmEncoder
