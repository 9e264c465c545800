"""Reading the middle layers of any model while its own ``forward`` runs."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tada.encoders.centre import central_mean

_RECORDED: ContextVar[dict[str, Tensor] | None] = ContextVar("recorded", default=None)
"""Not an attribute of the model, which several threads may run at once."""


@contextmanager
def recording() -> Iterator[dict[str, Tensor]]:
    """What the watched layers give within this block, by their names."""
    recorded: dict[str, Tensor] = {}
    token = _RECORDED.set(recorded)
    try:
        yield recorded
    finally:
        _RECORDED.reset(token)


def watch(model: nn.Module, name: str, *, centred: bool) -> None:
    """Have a layer's output pooled and recorded."""
    model.get_submodule(name).register_forward_hook(partial(_record, name, centred))


def watch_input(model: nn.Module, name: str) -> None:
    """Have what a layer reads recorded."""
    model.get_submodule(name).register_forward_pre_hook(partial(_record_input, name))


def first_tensor(output: Any) -> Any:
    """Of a module's output, which may also be a tuple or a dictionary."""
    output = list(output.values()) if isinstance(output, dict) else output
    return first_tensor(output[0]) if isinstance(output, tuple | list) and output else output


def _record_input(name: str, layer: nn.Module, inputs: Any) -> None:
    if (recorded := _RECORDED.get()) is not None:
        recorded[name] = inputs[0]


def _record(name: str, centred: bool, layer: nn.Module, inputs: Any, output: Any) -> None:
    if (recorded := _RECORDED.get()) is not None:  # Pooled now: a later layer may work in place.
        recorded[name] = pool(first_tensor(output), centred=centred)


def pool(output: Tensor, *, centred: bool = False) -> Tensor:
    """One vector for each square image: the mean of a map, or of tokens with the class token.

    Tokens are normalised first, as a transformer's last layer does. Those that do not fit into a
    square are taken to come first, with the class token before any registers.
    """
    output = output.float()
    if output.ndim < 3:
        return output if output.ndim == 2 else output[:, None]
    if output.ndim == 3:
        tokens, side = F.layer_norm(output, output.shape[2:]), math.isqrt(output.shape[1])
        patches = tokens[:, -side * side :].transpose(1, 2).unflatten(2, (side, side))
        mean = pool(patches, centred=centred)
        return mean if side * side == tokens.shape[1] else torch.cat([tokens[:, 0], mean], 1)
    maps = output if output.shape[2] == output.shape[3] else output.permute(0, 3, 1, 2)
    return central_mean(maps) if centred else maps.mean((2, 3))


def usual_taps(blocks: int, *, transformer: bool, stages: int = 2) -> tuple[int, ...]:
    """The middle and upper blocks of a ViT, or the last ``stages`` of another model.

    They tell medical images apart better than the last layer, which is fitted to everyday objects.
    """
    if transformer:
        return tuple(sorted({(blocks - 1) * 2 // 5, (blocks - 1) * 3 // 4}))
    return tuple(range(blocks)[-stages:])
