"""A module that a Python program holds, for ``tada.adapt``. Other processes cannot load it."""

import hashlib
from copy import deepcopy
from typing import Any

from torch import nn

from tada.encoders.encoder import WholeModel
from tada.encoders.spec import EncoderSpec
from tada.runtime.errors import TadaError

_LENT: dict[str, nn.Module] = {}
"""The last module of each architecture."""


class LentModule(WholeModel):
    @classmethod
    def build(cls, spec: EncoderSpec, *, pretrained: bool) -> nn.Module:
        if spec.backbone not in _LENT:
            raise TadaError(
                f"This model is built on a module of your own ({spec.backbone}), whose code no "
                "file holds. Pass a module like it: `tada.load_model(path, module=...)`."
            )
        return deepcopy(_LENT[spec.backbone])


def lend(module: nn.Module) -> str:
    """Keep a copy of the module, and return the name that reaches it as ``model.backbone``."""
    module = getattr(module, "_orig_mod", module)
    if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
        module = module.module
    shapes = [(name, tuple(tensor.shape)) for name, tensor in module.state_dict().items()]
    digest = hashlib.sha256(repr(shapes).encode()).hexdigest()[:8]
    name = f"module:{type(module).__name__}-{digest}"
    _LENT[name] = deepcopy(module).cpu().float()
    return name


def settings_of(module: nn.Module) -> dict[str, Any]:
    """The ``model`` settings that reach the module. One of timm's states its own input."""
    settings: dict[str, Any] = {"backbone": lend(module)}
    if config := getattr(module, "pretrained_cfg", None):
        size = getattr(getattr(module, "patch_embed", None), "img_size", None)
        settings |= {"mean": config["mean"], "std": config["std"]}
        settings["size"] = (size or config["input_size"])[-1]
    return settings


ENCODER = LentModule
