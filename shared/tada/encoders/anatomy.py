"""What running any model once shows of it: its stages, and its classifier."""

import math
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from tada.encoders.layers import first_tensor


class Stages(NamedTuple):
    """The modules that ``model.taps`` numbers, from the input."""

    names: list[str]
    transformer: bool


class Anatomy:
    """``run`` takes two ``images`` through ``model``. Their ``output`` is kept."""

    def __init__(self, model: nn.Module, run: Callable[[Tensor], Tensor], images: Tensor) -> None:
        self._model = model
        self._shapes: dict[str, torch.Size] = {}
        self._last_linear: tuple[str, Tensor] | None = None
        with ExitStack() as hooks, torch.no_grad():
            for name, module in model.named_modules():
                hooks.enter_context(module.register_forward_hook(partial(self._note, name)))
            self.output = run(images)

    def classifier(self) -> str | None:
        """The linear layer that gives the model's output: as it is, or as probabilities."""
        if self._last_linear is None:
            return None
        name, logits = self._last_linear
        if logits.shape != self.output.shape:
            return None
        forms = (logits, logits.softmax(1), logits.log_softmax(1), logits.sigmoid())
        return name if any(self.output.allclose(form, atol=1e-5) for form in forms) else None

    def stages(self) -> Stages:
        """A plain transformer's blocks; or else the last outer module at each resolution."""
        weights = sum(parameter.numel() for parameter in self._model.parameters())
        for name, module in self._model.named_modules():
            blocks = [f"{name}.{child}".lstrip(".") for child, _ in module.named_children()]
            shapes = {self._shapes.get(block, torch.Size()) for block in blocks}
            alike = len(blocks) > 1 and len({type(child) for child in module.children()}) == 1
            own = sum(parameter.numel() for parameter in module.parameters())
            if alike and [len(shape) for shape in shapes] == [3] and 10 * own > weights:
                return Stages(blocks, transformer=True)
        inner_first = sorted(filter(None, self._shapes), key=lambda name: -name.count("."))
        last = {_side(self._shapes[name]): name for name in inner_first}
        return Stages([last[s] for s in sorted(last, reverse=True) if s > 1], transformer=False)

    def _note(self, name: str, module: nn.Module, inputs: Any, output: Any) -> None:
        if isinstance(output := first_tensor(output), Tensor) and output.shape[:1] == (2,):
            self._shapes.pop(name, None)
            self._shapes[name] = output.shape
            if isinstance(module, nn.Linear):
                self._last_linear = name, output.clone()


def _side(shape: torch.Size) -> int:
    """Of a square map, with its channels first or last, or of a square of tokens; otherwise 0."""
    if len(shape) == 4 and shape[2] in (shape[1], shape[3]):
        return shape[2]
    return math.isqrt(shape[1]) if len(shape) == 3 else 0
