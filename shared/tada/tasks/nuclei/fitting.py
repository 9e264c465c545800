"""The type head in closed form: the least change that mends its errors on annotated nuclei."""

import torch
import torch.nn.functional as F
from torch import Tensor

from tada.adaptation.network import Weights, adapt, classify
from tada.adaptation.roles import Roles
from tada.equations.ridge import LOGIT_GAP, Ridge
from tada.tasks.nuclei.hierarchy import lineage, parent_logits
from tada.tasks.nuclei.pool import PixelPool

PENALTY = 0.12
"""Times the root of the nuclei's weight. Many nuclei come from few patients, so the usual constant
penalty would fit those patients too closely."""

COPIES = 0.5
"""What a nucleus's copies weigh together. They lack its surroundings, which tell of its class."""

BALANCE = 0.5
"""An annotated nucleus's weight falls with the size of its class to this power."""

HOLD, LOOSE_HOLD = 4.0, 0.25
"""How many times the annotated nuclei's weight the others have together, in keeping the head as it
is between the source's classes. They hold less where a class that the source lacks needs room."""

HOLDERS = 1024

RELEASES, RESEMBLANCE = 3, 0.6
"""Unannotated nuclei of a class that the source lacks must not hold it down. So they are let go, in
so many passes, if a fit raises them by this share of what it raises the annotated ones."""


def fit_annotations(pool: PixelPool, roles: Roles, weights: Weights, copies: int) -> Weights:
    """``weights`` with both levels of the head fitted.

    Args:
        copies: How often a nucleus is pasted.
    """
    adapted, rows = adapt(weights, pool.features), pool.rows
    say = rows.named * torch.where(pool.pasted, COPIES / max(copies, 1), 1)
    own = classify(weights, adapted)
    change = torch.zeros_like(F.pad(weights["class/weight"], (0, 1)))
    for family in roles.kinship.T.bool() & rows.labelled_classes:
        if family.sum() > 1:
            labels = rows.labels[:, family]
            errors = LOGIT_GAP * labels - own[:, family]
            change[family] = _fit(adapted, errors, _balanced(labels, say))

    families = (rows.allowed.float() @ lineage(roles) > 0) & rows.named[:, None]
    known = torch.cat([roles.kinship.any(0), rows.labelled_classes & ~roles.inherited])
    logits = torch.cat([parent_logits(weights, adapted), own], 1)
    errors = (LOGIT_GAP * families - logits) * rows.named[:, None]
    say = _balanced(families.float(), say)
    holders = (~rows.named & ~pool.pasted).nonzero()[:, 0]
    holders = holders[:: len(holders) // HOLDERS + 1]
    fresh = families & F.pad(~roles.inherited, (roles.kinship.shape[1], 0))
    hold = LOOSE_HOLD if fresh.any() else HOLD
    say[holders] = (hold * say.sum() / max(len(holders), 1)).clamp(max=1)
    top = torch.zeros_like(change[:1]).repeat(len(known), 1)
    top[known] = _fit(adapted, errors[:, known], say)
    for _ in range(RELEASES if fresh.any() else 0):
        say[holders[_resembling(F.linear(adapted, top[:, :-1], top[:, -1]), fresh)[holders]]] = 0
        top[known] = _fit(adapted, errors[:, known], say)
    parents, new = top.split([roles.kinship.shape[1], len(change)])
    return weights | {
        f"{level}/{name}": weights[f"{level}/{name}"] + part
        for level, found in (("parent", parents), ("class", change + new))
        for name, part in (("weight", found[:, :-1]), ("bias", found[:, -1]))
    }


def _resembling(rises: Tensor, members: Tensor) -> Tensor:
    """The rows that rise, in some column of ``members``, nearly as much as those members."""
    usual = (rises * members).sum(0) / members.sum(0).clamp(min=1)
    return ((rises > RESEMBLANCE * usual) & members.any(0)).any(1)


def _balanced(labels: Tensor, say: Tensor) -> Tensor:
    """``say`` for the rows that have one of these labels, with the same sum."""
    say = say * labels.sum(1)
    balanced = say * (labels @ (say @ labels).clamp(min=1e-6) ** -BALANCE)
    return balanced * say.sum() / balanced.sum().clamp(min=1e-12)


def _fit(features: Tensor, errors: Tensor, say: Tensor) -> Tensor:
    """``(classes, width + 1)``: weights and bias, for errors less what all classes share."""
    rows, width = say > 0, features.shape[1]
    root = width**0.5 * torch.eye(width, device=features.device)
    ridge = Ridge(features[rows], root, say @ features / say.sum())
    errors = errors[rows] - errors[rows].mean(1, keepdim=True)
    return torch.column_stack(ridge.fit(errors, say[rows], PENALTY * float(say.sum()) ** 0.5))
