"""The type head in closed form: ridge regression on its residuals at the annotated nuclei."""

import torch
import torch.nn.functional as F
from torch import Tensor

from tada.adaptation.pool import Pool
from tada.adaptation.roles import Roles
from tada.adaptation.weights import Weights, adapt, classify
from tada.equations.ridge import LOGIT_GAP, Ridge
from tada.tasks.nuclei.hierarchy import lineage, parent_logits

PENALTY = 0.12
"""Times the root of the nuclei's weight. Many nuclei come from few patients, so the usual constant
penalty would fit those patients too closely."""

BALANCE = 0.5
"""An annotated nucleus's weight falls with the size of its class to this power."""

HOLD, LOOSE_HOLD = 4.0, 0.25
"""How many times the annotated nuclei's weight the others have together, in keeping the head as it
is between the source's classes. They hold less where a class that the source lacks needs room."""

HOLDERS = 1024

RELEASES, RESEMBLANCE = 3, 0.6
"""Unannotated nuclei of a class that the source lacks must not hold it down. So they are let go, in
so many passes, if a fit raises them by this fraction of what it raises the annotated ones."""


def fit_annotations(rows: Pool, roles: Roles, weights: Weights) -> Weights:
    """``weights`` with both levels of the head fitted."""
    adapted, sample_weight = adapt(weights, rows.features), rows.named.float()
    own = classify(weights, adapted)
    change = torch.zeros_like(F.pad(weights["class/weight"], (0, 1)))
    for family in roles.kinship.T.bool() & rows.labelled_classes:
        if family.sum() > 1:
            labels = rows.labels[:, family]
            errors = LOGIT_GAP * labels - own[:, family]
            change[family] = _fit(adapted, errors, _balanced(labels, sample_weight))

    families = (rows.allowed.float() @ lineage(roles) > 0) & rows.named[:, None]
    known = torch.cat([roles.kinship.any(0), rows.labelled_classes & ~roles.inherited])
    logits = torch.cat([parent_logits(weights, adapted), own], 1)
    errors = (LOGIT_GAP * families - logits) * rows.named[:, None]
    sample_weight = _balanced(families.float(), sample_weight)
    holders = (~rows.named).nonzero()[:, 0]
    holders = holders[:: len(holders) // HOLDERS + 1]
    fresh = families & F.pad(~roles.inherited, (roles.kinship.shape[1], 0))
    hold = LOOSE_HOLD if fresh.any() else HOLD
    sample_weight[holders] = (hold * sample_weight.sum() / max(len(holders), 1)).clamp(max=1)
    top = torch.zeros_like(change[:1]).repeat(len(known), 1)
    top[known] = _fit(adapted, errors[:, known], sample_weight)
    for _ in range(RELEASES if fresh.any() else 0):
        sample_weight[
            holders[_resembling(F.linear(adapted, top[:, :-1], top[:, -1]), fresh)[holders]]
        ] = 0
        top[known] = _fit(adapted, errors[:, known], sample_weight)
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


def _balanced(labels: Tensor, sample_weight: Tensor) -> Tensor:
    """``sample_weight`` for the rows that have one of these labels, with the same sum."""
    sample_weight = sample_weight * labels.sum(1)
    balanced = sample_weight * (labels @ (sample_weight @ labels).clamp(min=1e-6) ** -BALANCE)
    return balanced * sample_weight.sum() / balanced.sum().clamp(min=1e-12)


def _fit(features: Tensor, errors: Tensor, sample_weight: Tensor) -> Tensor:
    """``(classes, width + 1)``: weights and bias, for the errors less their mean over classes."""
    rows, width = sample_weight > 0, features.shape[1]
    root = width**0.5 * torch.eye(width, device=features.device)
    ridge = Ridge(features[rows], root, sample_weight @ features / sample_weight.sum())
    errors = errors[rows] - errors[rows].mean(1, keepdim=True)
    return torch.column_stack(
        ridge.fit(errors, sample_weight[rows], PENALTY * float(sample_weight.sum()) ** 0.5)
    )
