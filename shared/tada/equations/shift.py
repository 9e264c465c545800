"""Two simple shifts between source and site, each estimated without labels by EM."""

import torch
from torch import Tensor


def class_shares(logits: Tensor, steps: int = 30) -> Tensor:
    """The site's class mix, from the logits of a model that takes all classes as equally likely."""
    prior = torch.ones_like(logits[0])
    for _ in range(steps):
        counts = (logits + prior.log()).softmax(1).sum(0) + 1
        prior = counts / counts.sum()
    return prior


def logit_offset(logits: Tensor, steps: int = 10) -> Tensor:
    """What another laboratory's look adds to every image's logits, whatever the class mix.

    The model is ``logits = gap * membership + offset + noise``. Subtracting the mean logits would
    do only if all classes were equally common.
    """
    mean, offset = logits.mean(0), torch.zeros_like(logits[0])
    for _ in range(steps):
        membership = (logits - offset).softmax(1)
        prior = membership.mean(0)
        variation = (membership - prior).square().sum() + 1
        gap = ((logits - mean) * (membership - prior)).sum() / variation
        offset = mean - gap * prior
    return offset - offset.mean()
