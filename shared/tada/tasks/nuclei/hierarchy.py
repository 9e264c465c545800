"""The type head of a site: first which of the source's classes or new ones, then which part.

So a few annotated nuclei can divide a class without moving its borders with the others.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from tada.adaptation.roles import Roles
from tada.adaptation.weights import EXCLUDED, Weights, classify
from tada.tasks.nuclei.source_weights import FOREGROUND

HEAD = ("class/weight", "class/bias", "parent/weight", "parent/bias")
"""``parent/`` has a row for each source class, and ``class/`` for each part and new class."""


def parent_logits(weights: Weights, adapted: Tensor) -> Tensor:
    return F.linear(adapted, weights["parent/weight"], weights["parent/bias"])


def type_logits(roles: Roles, weights: Weights, adapted: Tensor, possible: Tensor) -> Tensor:
    """Logits in which the ``possible`` parts of a class share its probability between them."""
    own = classify(weights, adapted).masked_fill(~possible, EXCLUDED)
    family = (own[:, :, None] + EXCLUDED * (1 - roles.kinship)).logsumexp(1)
    logits = own + (parent_logits(weights, adapted) - family) @ roles.kinship.T
    return logits.masked_fill(~possible, EXCLUDED)


def lineage(roles: Roles) -> Tensor:
    """``(classes, source classes + classes)``: 1 at a class's parent, or without one at itself."""
    return torch.cat([roles.kinship, (~roles.inherited).float().diag()], 1)


def foreground_part(weights: Weights) -> Weights:
    """The foreground head and its adapter, under the names that any head has."""
    return {k.removeprefix(FOREGROUND): v for k, v in weights.items() if k.startswith(FOREGROUND)}
