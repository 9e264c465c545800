"""A module that a Python program holds, for ``tada.adapt``. Other processes cannot load it."""

import hashlib
from copy import deepcopy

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
    shapes = [(name, tuple(tensor.shape)) for name, tensor in module.state_dict().items()]
    digest = hashlib.sha256(repr(shapes).encode()).hexdigest()[:8]
    name = f"module:{type(module).__name__}-{digest}"
    _LENT[name] = deepcopy(module).cpu().float()
    return name


ENCODER = LentModule
