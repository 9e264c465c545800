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
"""The ridge penalty is this times the root of the summed sample weights. It has to grow: many
nuclei come from few patients, whom a constant penalty would overfit."""
BALANCE = 0.5
"""An annotated nucleus's sample weight is the size of its class to the power of minus this."""
UNANNOTATED_WEIGHT, WITH_NEW_CLASSES = 4.0, 0.25
"""Unannotated nuclei enter the fit with a residual of 0, which keeps the borders between the
source's classes in place. Together they weigh so many times as much as the annotated ones."""
MOST_UNANNOTATED = 1024
REFITS, RESEMBLANCE = 3, 0.6
"""An unannotated nucleus may itself be of a new class. So it is left out of the next fit if that
class's logit rose for it by this fraction of its mean rise for the class's annotated nuclei."""


def fit_annotations(rows: Pool, roles: Roles, weights: Weights) -> Weights:
    """``weights`` with both levels of the head fitted."""
    adapted, sample_weight = adapt(weights, rows.features), rows.named.float()
    own = classify(weights, adapted)
    change = torch.zeros_like(F.pad(weights["class/weight"], (0, 1)))
    for family in roles.kinship.T.bool() & rows.labelled_classes:
        if family.sum() > 1:
            labels = rows.labels[:, family]
            residuals = LOGIT_GAP * labels - own[:, family]
            change[family] = _fit(adapted, residuals, _balanced(labels, sample_weight))

    families = (rows.allowed.float() @ lineage(roles) > 0) & rows.named[:, None]
    known = torch.cat([roles.kinship.any(0), rows.labelled_classes & ~roles.inherited])
    logits = torch.cat([parent_logits(weights, adapted), own], 1)
    residuals = (LOGIT_GAP * families - logits) * rows.named[:, None]
    sample_weight = _balanced(families.float(), sample_weight)
    others = (~rows.named).nonzero()[:, 0]
    others = others[:: len(others) // MOST_UNANNOTATED + 1]
    of_new_class = families & F.pad(~roles.inherited, (roles.kinship.shape[1], 0))
    ratio = WITH_NEW_CLASSES if of_new_class.any() else UNANNOTATED_WEIGHT
    sample_weight[others] = (ratio * sample_weight.sum() / max(len(others), 1)).clamp(max=1)
    top = torch.zeros_like(change[:1]).repeat(len(known), 1)
    top[known] = _fit(adapted, residuals[:, known], sample_weight)
    for _ in range(REFITS if of_new_class.any() else 0):
        alike = _resembling(F.linear(adapted, top[:, :-1], top[:, -1]), of_new_class)
        sample_weight[others[alike[others]]] = 0
        top[known] = _fit(adapted, residuals[:, known], sample_weight)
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


def _fit(features: Tensor, residuals: Tensor, sample_weight: Tensor) -> Tensor:
    """``(classes, width + 1)``: weights and bias, for residuals centred over the classes."""
    rows, width = sample_weight > 0, features.shape[1]
    root = width**0.5 * torch.eye(width, device=features.device)
    ridge = Ridge(features[rows], root, sample_weight @ features / sample_weight.sum())
    residuals = residuals[rows] - residuals[rows].mean(1, keepdim=True)
    return torch.column_stack(
        ridge.fit(residuals, sample_weight[rows], PENALTY * float(sample_weight.sum()) ** 0.5)
    )
