"""The guard: a site keeps the method's first candidate, unless held-out labels prefer another."""

from collections.abc import Sequence

import torch
from torch import Tensor

from tada.adaptation.method import Candidate
from tada.adaptation.site import Site
from tada.adaptation.site_model import Decision

CLEAR_LEAD = 2.5
"""The standard errors by which another candidate must lead on held-out labels."""

LEAST_LABELS = 6


def choose(site: Site, candidates: Sequence[Candidate]) -> tuple[Candidate, Decision]:
    """The candidate to keep and why, by cross-validation over the site's labelled patients."""
    first, pool = candidates[0], site.pool
    if len(candidates) == 1:
        return first, Decision(first.name, first.reason)
    truth = pool.labels[pool.labelled]
    if len(truth) < LEAST_LABELS or (truth.sum(0) > 1).sum() < 2 or len(pool.folds()) < 2:
        need = f"{LEAST_LABELS} labels at the site, of at least two classes and two patients"
        return first, Decision(first.name, f"{first.reason} Checking this needs {need}.")
    judged = {name: site.head.judge(z, pool) for name, z in _held_out(site, candidates).items()}
    right = {name: rows for name, (rows, _) in judged.items()}
    scores = {name: round(score, 1) for name, (_, score) in judged.items()}
    evidence = f"On {len(truth):,} held-out labels"
    if better := [c for c in candidates if _leads(right[c.name], right[first.name])]:
        best = max(better, key=lambda candidate: scores[candidate.name])
        reason = f"{evidence}, {best.name} was clearly better than {first.name}."
        return best, Decision(best.name, reason, scores)
    reason = f"{first.reason} {evidence}, no simpler model was clearly better."
    return first, Decision(first.name, reason, scores)


def _held_out(site: Site, candidates: Sequence[Candidate]) -> dict[str, Tensor]:
    """Each candidate's logits for each labelled row, when made without that patient's labels.

    Only classes with labels here compete, since only they can be checked.
    """
    pool = site.pool
    logits = {candidate.name: torch.zeros_like(pool.labels) for candidate in candidates}
    for fold in pool.folds():
        blind = site.hiding(fold)
        for candidate in candidates:
            state = candidate.refit(blind) if candidate.refit else candidate.state
            logits[candidate.name][fold] = site.logits(state.weights, pool.labelled_classes)[fold]
    return logits


def _leads(right: Tensor, other: Tensor) -> bool:
    """A paired test in its normal approximation: the sign test, where a row is right or wrong."""
    lead = right - other
    return bool(lead.sum() > CLEAR_LEAD * lead.norm())
