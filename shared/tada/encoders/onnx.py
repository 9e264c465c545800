"""A module as an ONNX graph, and the runtime that runs it."""

import logging
import warnings
from typing import Any

import torch
from torch import Tensor, nn

from tada.runtime.extras import require
from tada.runtime.offline import stay_offline


def onnx_runtime() -> Any:
    """The ``onnxruntime`` module, with its telemetry off."""
    stay_offline()
    require("onnxscript", extra="onnx")
    return require("onnxruntime", extra="onnx")


def traced(module: nn.Module, images: Tensor, input_name: str = "images", **options: Any) -> Any:
    """PyTorch's ONNX program of ``module``, which takes one tensor like ``images``."""
    for name in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(name).setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        return torch.onnx.export(
            module, (images,), input_names=[input_name], verbose=False, **options
        )
