"""timm's models: by name, from the model hub (``hf-hub:``) or from a folder (``local-dir:``)."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import timm
import torch
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from timm.models import Eva, VisionTransformer
from torch import Tensor, nn

from tada.encoders.anatomy import Anatomy, Stages
from tada.encoders.centre import central_mean
from tada.encoders.encoder import Encoder, chosen_taps
from tada.encoders.half_block import HalfBlock
from tada.encoders.layers import pool
from tada.encoders.spec import EncoderSpec
from tada.encoders.trained_head import holds_head
from tada.recipe import ModelSettings
from tada.runtime.console import notices
from tada.runtime.errors import TadaError, did_you_mean

TRIED_IN_LOW_PRECISION = "vit_small_patch16_224"
HALF_BLOCKS = 3

_OF_THE_FACTORY = ("pretrained", "checkpoint_path", "cache_dir", "features_only", "device", "dtype")
"""No arguments of an architecture. Some would have a site read a file or an address."""


class TimmEncoder(Encoder):
    """Pooled outputs of the blocks named by ``taps``, or without taps the model's last layer.

    Its ``options`` may name the ``architecture``, and ask an EVA for its ``class_token``.
    """

    def __init__(self, spec: EncoderSpec, model: Any) -> None:
        if spec.taps:
            model.prune_intermediate_layers(list(spec.taps), prune_norm=False, prune_head=True)
        super().__init__(spec, model)

    @classmethod
    def build(cls, spec: EncoderSpec, *, pretrained: bool) -> nn.Module:
        architecture = spec.options.get("architecture", spec.backbone)
        arguments = {key: _argument(key, value) for key, value in spec.arguments.items()}
        if default_config(architecture).fixed_input_size:
            arguments["img_size"] = spec.preprocessing.size
        name = spec.backbone if pretrained else architecture
        arguments["num_classes"] = 0
        return timm.create_model(name, pretrained=pretrained, **arguments)

    @classmethod
    def settled(cls, settings: ModelSettings) -> ModelSettings:
        """A published model with a head for the config's classes is a checkpoint."""
        if ":" not in settings.backbone or settings.checkpoint:
            return settings
        config = _published(settings.backbone)
        if holds_head(settings, config.get("num_classes") or 0, config.get("label_names") or ()):
            return settings.model_copy(update={"checkpoint": _weights(settings.backbone)})
        return settings

    @classmethod
    def specify(cls, loader: str, settings: ModelSettings, source_size: int | None) -> EncoderSpec:
        """Only a model that timm knows by name is run smaller than it was made, for speed."""
        published = _published(settings.backbone) if ":" in settings.backbone else {}
        architecture = published.get("architecture", settings.backbone)
        config = default_config(architecture).to_dict() | published
        arguments = (config.get("model_args") or {}) | settings.arguments
        own = arguments.pop("img_size", config["input_size"][-1])
        usual = {"size": own[-1] if isinstance(own, list) else own}
        usual |= {"mean": config["mean"], "std": config["std"]}
        patch = _patch_size(architecture, arguments)
        if not (published or settings.checkpoint) and settings.ship_weights:
            usual["size"] = -(-cls.usual["size"] // patch) * patch
        if settings.size and settings.size % patch and not settings.checkpoint:
            notices.print(
                f"Warning: {architecture} leaves out the last {settings.size % patch} pixels of "
                f"{settings.size}. Make model.size a multiple of {patch}."
            )
        options = {"architecture": architecture} if published else {}
        spec = cls.describe(loader, settings, source_size, usual)
        return spec.model_copy(update={"arguments": arguments, "options": options})

    @classmethod
    def downloaded(cls, settings: ModelSettings) -> Path | None:
        if ":" in settings.backbone:
            return _weights(settings.backbone)
        repository = default_config(settings.backbone).hf_hub_id
        return _weights(f"hf-hub:{repository}") if repository else None

    def stages(self, anatomy: Anatomy) -> Stages:
        names = [stage["module"] for stage in getattr(self.model, "feature_info", ())]
        if not names or set(names) - dict(self.model.named_modules()).keys():
            return anatomy.stages()
        return Stages(names, isinstance(self.model, VisionTransformer | Eva))

    def tapped(self, settings: ModelSettings, anatomy: Anatomy, *, head: bool) -> dict[str, Any]:
        """Without a head to feed, the blocks after the last tap are dropped."""
        if head:
            return super().tapped(settings, anatomy, head=head)
        if not hasattr(self.model, "prune_intermediate_layers"):
            return {}
        transformer = isinstance(self.model, VisionTransformer | Eva)
        taps = chosen_taps(settings, len(self.model.feature_info), transformer=transformer)
        eva = isinstance(self.model, Eva) and self.model.cls_token is not None
        return {"taps": taps, "options": self.spec.options | ({"class_token": True} if eva else {})}

    @property
    def tried_in_low_precision(self) -> bool:
        architecture = self.model.pretrained_cfg.get("architecture")
        return bool(self.spec.taps) and architecture == TRIED_IN_LOW_PRECISION

    def halve_last_blocks(self) -> None:
        """Not in a network that is cut shorter or has fewer patches, where it would cost more."""
        blocks, (side, _) = self.model.blocks, self.model.patch_embed.grid_size
        if len(blocks) >= 9 and side >= 10 and not self.spec.arguments:
            for index in range(-HALF_BLOCKS, 0):
                blocks[index] = HalfBlock(blocks[index], side)

    def grouped(self) -> Iterator[Iterable[str]]:
        groups = timm.models.group_parameters(self.model, self.model.group_matcher())
        return (names for _, names in sorted(groups.items()))

    def pooled(self, images: Tensor) -> Tensor:
        return torch.cat(self._pooled(images), 1)

    def _pooled(self, images: Tensor) -> list[Tensor]:
        model = self.model
        if not self.spec.taps:
            return [pool(model.forward_head(model.forward_features(images), pre_logits=True))]
        options: dict[str, Any] = {"indices": list(self.spec.taps), "intermediates_only": True}
        is_vit = isinstance(model, VisionTransformer) and model.has_class_token
        if not (is_vit or self.spec.options.get("class_token")):
            return [self._mean(maps) for maps in model.forward_intermediates(images, **options)]
        tokens: Any = model.forward_intermediates(
            images, norm=True, return_prefix_tokens=True, **options
        )
        return [x for patches, prefix in tokens for x in (prefix[:, 0], self._mean(patches))]

    def _mean(self, maps: Tensor) -> Tensor:
        return central_mean(maps.float()) if self.spec.centred else maps.float().mean((2, 3))


def default_config(name: str) -> Any:
    """timm's defaults for one of its own models. Names that reach a hub or a folder are refused."""
    if "/" in name and ":" not in name:
        raise TadaError(
            f'model.backbone: "{name}" is not a timm model. Write hf-hub:{name} or '
            f"local-dir:{name} for one in timm's format, or transformers:{name}."
        )
    if ":" in name or not timm.is_model(name):
        hint = did_you_mean(name, timm.list_models())
        raise TadaError(f'model.backbone: "{name}" is not a timm model.{hint}')
    try:
        return timm.get_pretrained_cfg(name) or timm.models.PretrainedCfg()
    except RuntimeError as error:
        hint = did_you_mean(name, timm.list_pretrained())
        raise TadaError(f'model.backbone: timm has no weights "{name}".{hint}') from error


def _argument(key: str, value: Any) -> Any:
    """Layers such as ``mlp_layer: SwiGLUPacked`` are looked up among timm's and PyTorch's."""
    if key.startswith(_OF_THE_FACTORY):
        raise TadaError(f'model.arguments: "{key}" is no argument of an architecture.')
    if not (key.endswith("_layer") and isinstance(value, str)):
        return value
    name = value.rpartition(".")[2]
    layer = getattr(timm.layers, name, None) or getattr(nn, name, None)
    kind = getattr(layer, "func", layer)
    return layer if isinstance(kind, type) and issubclass(kind, nn.Module) else value


def _patch_size(architecture: str, arguments: dict[str, Any]) -> int:
    stated = arguments.get("patch_size") or architecture.partition("_patch")[2].partition("_")[0]
    return int(stated) if str(stated).isdecimal() else 1


def _published(name: str) -> dict[str, Any]:
    """The ``config.json`` of a model on the hub or in a folder, with its ``pretrained_cfg``."""
    source, _, place = name.partition(":")
    if source not in ("hf-hub", "local-dir"):
        raise TadaError(
            f'model.backbone: no encoder "{source}" is installed. A name may start with hf-hub:, '
            "local-dir:, transformers: or torchvision:."
        )
    path = Path(place, "config.json") if source == "local-dir" else _from_hub(place, "config.json")
    config = json.loads(path.read_bytes())
    if "architecture" not in config:
        raise TadaError(
            f"model.backbone: {place} is not in timm's format. Try transformers:{place}"
        )
    return config.get("pretrained_cfg", {}) | config


def _weights(name: str) -> Path:
    source, _, place = name.partition(":")
    if source == "local-dir":
        return Path(place)
    repository, _, revision = place.partition("@")
    older = try_to_load_from_cache(repository, "pytorch_model.bin", revision=revision or None)
    return Path(older) if isinstance(older, str) else _from_hub(place, "model.safetensors")


def _from_hub(place: str, file: str) -> Path:
    repository, _, revision = place.partition("@")
    return Path(hf_hub_download(repository, file, revision=revision or None))


ENCODER = TimmEncoder
