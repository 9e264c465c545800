"""The head, and beside it the cautious head: the one that labels gave, before self-training."""

from torch import Tensor

from tada.adaptation.weights import Weights


def with_head(
    weights: Weights, weight: Tensor, bias: Tensor, *, cautious: Tensor | None = None
) -> Weights:
    """``weights`` with this head. The rows marked ``cautious`` go to the cautious head too."""
    weights = weights | {"class/weight": weight, "class/bias": bias}
    if cautious is None:
        return weights
    return weights | {
        "class/cautious_weight": weight.where(cautious[:, None], weights["class/cautious_weight"]),
        "class/cautious_bias": bias.where(cautious, weights["class/cautious_bias"]),
    }


def moved(
    weights: Weights, weight: Tensor, bias: Tensor, *, cautious: Tensor | None = None
) -> Weights:
    """:func:`with_head`, for a change of the head."""
    head = weights["class/weight"] + weight, weights["class/bias"] + bias
    return with_head(weights, *head, cautious=cautious)
