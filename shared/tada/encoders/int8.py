"""A frozen model's linear layers in 8-bit integers, on oneDNN's kernels for x86 CPUs."""

from copy import deepcopy
from functools import cache
from itertools import chain
from typing import TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

M = TypeVar("M", bound=nn.Module)

CALIBRATION_IMAGES = 6


class Int8Matrix:
    """``inputs @ weight.T + bias``, with a scale for each row of the inputs and of the weight.

    So no token depends on another. Each input channel's spread is split evenly between the inputs
    and the weight (SmoothQuant; Xiao et al., 2023), and the bias takes up what rounding the weight
    adds to the mean output (Nagel et al., 2019).

    Args:
        examples: ``(tokens, inputs)``, for those spreads and that mean. Nothing is clipped to them.
    """

    def __init__(self, weight: Tensor, bias: Tensor | None, examples: Tensor) -> None:
        spreads = examples.square().mean(0).sqrt(), weight.square().mean(0).sqrt()
        of_inputs, of_weight = (spread + spread.mean() / 20 + 1e-20 for spread in spreads)
        self._gains = (of_weight / of_inputs).sqrt()
        weight = weight / self._gains
        steps = _steps(weight)
        levels = weight.div_(steps[:, None]).round()
        lost = weight.sub_(levels).mul_(examples.mean(0) * self._gains).sum(1) * steps
        self._bias = lost if bias is None else lost + bias
        self._row_sums = levels.sum(1) * steps
        self._product = _Product(levels, steps)

    def __call__(self, inputs: Tensor) -> Tensor:
        rows = inputs.flatten(0, -2) * self._gains
        least = rows.amin(1, keepdim=True)
        steps = (rows.amax(1, keepdim=True) - least).div_(255).clamp_(min=1e-20)
        levels = rows.sub_(least - steps / 2).mul_(steps.reciprocal())
        # PyTorch vectorises the cast from float to int16, but not that to uint8.
        outputs = self._product(levels.to(torch.int16).to(torch.uint8))
        torch.addcmul(self._bias, outputs, steps, out=outputs).addcmul_(least, self._row_sums)
        return outputs.unflatten(0, inputs.shape[:-1])


class Int8Linear(nn.Module):
    """Stands in for a linear layer. It stays in float32 unless calibration sends it tokens."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.weight, self.bias = linear.weight, linear.bias
        self.in_features, self.out_features = linear.in_features, linear.out_features
        self.calibrating = True
        self.matrix: Int8Matrix | None = None

    def forward(self, inputs: Tensor) -> Tensor:
        if self.calibrating and not self.matrix and inputs.ndim > 2:
            self.matrix = Int8Matrix(self.weight, self.bias, inputs.flatten(0, -2))
        return self.matrix(inputs) if self.matrix else F.linear(inputs, self.weight, self.bias)


def sharing_weights(module: M) -> M:
    """A copy whose layers can be replaced, and which takes no memory for its tensors."""
    tensors = chain(module.parameters(), module.buffers())
    return deepcopy(module, {id(tensor): tensor for tensor in tensors})


@torch.no_grad()
def quantise(module: nn.Module, size: int) -> None:
    """Replace the linear layers of a module that reads normalised images of this size.

    Those with hooks, and subclasses, may do more than a product, and are left as they are.
    """
    layers = {
        name: Int8Linear(layer)
        for name, layer in module.named_modules()
        if type(layer) is nn.Linear and not (layer._forward_hooks or layer._forward_pre_hooks)
    }
    for name, layer in layers.items():
        module.set_submodule(name, layer)
    module(calibration_images(size))
    for layer in layers.values():
        layer.calibrating = False


def calibration_images(size: int) -> Tensor:
    """Synthetic clouds, from faint to strong. No site's features depend on any other real image."""
    generator = torch.Generator().manual_seed(0)

    def noise(side: int) -> Tensor:
        values = torch.randn(CALIBRATION_IMAGES, 4, side, side, generator=generator)
        return F.interpolate(values[:, :1] + 0.3 * values[:, 1:], size, mode="bicubic")

    clouds = sum(noise(side) ** 3 / side**0.5 for side in (2, 4, 8, 16, 32, 64))
    return 0.7 * noise(1) + clouds * torch.linspace(0.1, 0.4, CALIBRATION_IMAGES).view(-1, 1, 1, 1)


def has_int8() -> bool:
    """Whether this is an x86 CPU with AVX2 at least, and PyTorch was built with oneDNN."""
    capability = torch.backends.cpu.get_cpu_capability()
    return capability in ("AVX2", "AVX512") and torch.backends.mkldnn.is_available()


@cache
def has_vnni() -> bool:
    """Whether oneDNN sums 8-bit products in one instruction. Only then do no sums saturate."""
    product = _Product(torch.full((64, 64), 127), torch.ones(64))
    return bool((product(torch.full((16, 64), 255, dtype=torch.uint8)) == 64 * 255 * 127).all())


def _steps(weight: Tensor) -> Tensor:
    """Each row's smallest step at which no level, nor the sum of a pair of them, is over 128.

    Without VNNI, the products of columns ``2k`` and ``2k + 1`` are added in 16 bits, which hold
    255 times 128. That leaves half a bit more than the usual limit of 7 bits.
    """
    pairs = weight[:, :-1:2] + weight[:, 1::2]
    return (torch.cat([weight, pairs], 1).abs_().amax(1) / 127).clamp_(min=1e-20)


class _Product:
    """Rows of unsigned bytes times ``(levels * steps).T``.

    It runs as a 1 x 1 convolution: with only AVX2, oneDNN's matrix product would pack the weight
    anew at each call. ``torch._int_mm`` has no fast kernel there at all.
    """

    _GEOMETRY = [1, 1], [0, 0], [1, 1], 1  # stride, padding, dilation and groups

    def __init__(self, levels: Tensor, steps: Tensor) -> None:
        kernel, usual_shape = levels.to(torch.int8)[..., None, None], [1, levels.shape[1], 1, 400]
        packed = torch.ops.onednn.qconv_prepack(kernel, steps, 1.0, 0, *self._GEOMETRY, usual_shape)
        self._weight = packed, steps, torch.zeros_like(steps, dtype=torch.long), None

    def __call__(self, rows: Tensor) -> Tensor:
        inputs = rows[None, None].permute(0, 3, 1, 2), 1.0, 0  # with their scale and zero point
        outputs = 1.0, 0, torch.float32, "none", (), ""  # likewise, and with no fused function
        maps = torch.ops.onednn.qconv_pointwise(*inputs, *self._weight, *self._GEOMETRY, *outputs)
        return maps[0, :, 0].T
