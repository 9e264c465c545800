"""torchvision's classifiers, as ``torchvision:NAME``."""

from typing import Any

from torch import nn
from torchvision import models

from tada.encoders.encoder import Encoder
from tada.encoders.spec import EncoderSpec
from tada.recipe import ModelSettings
from tada.runtime.errors import TadaError, did_you_mean

_AS_PRETRAINED = {"aux_logits": True, "transform_input": True, "init_weights": False}
"""With their weights, GoogLeNet and Inception are built otherwise than without."""


class TorchvisionEncoder(Encoder):
    """The model without its last linear layer."""

    reads_middle_layers = True

    @classmethod
    def build(cls, spec: EncoderSpec, *, pretrained: bool) -> nn.Module:
        name = _name(spec.backbone)
        usual: dict[str, Any] = _AS_PRETRAINED if name in ("googlenet", "inception_v3") else {}
        if name.startswith("vit_"):
            usual = {"image_size": spec.preprocessing.size}
        weights = {"weights": "DEFAULT" if pretrained else None}
        model = models.get_model(name, **usual | spec.arguments | weights)
        for layer in [n for n, each in model.named_modules() if isinstance(each, nn.Linear)][-1:]:
            model.set_submodule(layer, nn.Identity())
        return model

    @classmethod
    def specify(cls, loader: str, settings: ModelSettings, source_size: int | None) -> EncoderSpec:
        steps = models.get_model_weights(_name(settings.backbone))["DEFAULT"].transforms()
        usual = {"size": steps.crop_size[0], "mean": steps.mean, "std": steps.std}
        return cls.describe(loader, settings, source_size, usual)


def _name(backbone: str) -> str:
    if (name := backbone.partition(":")[2]) not in (names := models.list_models(models)):
        hint = did_you_mean(name, names)
        raise TadaError(f'model.backbone: torchvision has no classifier "{name}".{hint}')
    return name


ENCODER = TorchvisionEncoder
