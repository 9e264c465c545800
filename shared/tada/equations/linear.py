"""A linear head that carries its logits for a site's images, so that heads combine cheaply."""

from typing import NamedTuple

from torch import Tensor


class Linear(NamedTuple):
    """A head, and its logits for the site's images as if each had been held out of the fit."""

    weight: Tensor
    bias: Tensor
    logits: Tensor

    def plus(self, other: "Linear", factor: float | Tensor = 1) -> "Linear":
        return Linear(*(a + factor * b for a, b in zip(self, other, strict=True)))

    def shifted(self, offset: Tensor) -> "Linear":
        return Linear(self.weight, self.bias + offset, self.logits + offset)

    def mapped(self, matrix: Tensor) -> "Linear":
        """The head whose logits are ``matrix`` times this one's."""
        return Linear(matrix @ self.weight, matrix @ self.bias, self.logits @ matrix.T)
