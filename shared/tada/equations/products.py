"""A product with a fixed matrix, on the faster of PyTorch's two libraries for x86 CPUs."""

from typing import Any

import torch
from torch import Tensor

_HAS_BOTH = torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()


def linear(inputs: Tensor, weight: Tensor) -> Tensor:
    """``inputs @ weight.T``, by oneDNN where it can. The usual MKL leaves AMD's AVX-512 unused."""
    usual = inputs.is_cpu and inputs.dtype == torch.float32 and not weight.requires_grad
    if _HAS_BOTH and usual and inputs.numel() and weight.numel():
        return _ByOneDnn.apply(inputs, weight)
    return inputs @ weight.T


class _ByOneDnn(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(weight)
        return torch.ops.mkldnn._linear_pointwise(inputs, weight, None, "none", [], "")

    @staticmethod
    def backward(ctx: Any, *outer: Tensor) -> tuple[Tensor, None]:
        return linear(outer[0], ctx.saved_tensors[0].T), None
