"""The methods of ``task: multilabel``. docs/multilabel.md gives the reasons.

Each finding's head is the source's plus a correction, by Bayesian logistic regression on the site's
own labels. Its prior comes from one noisy vector that the sites with labels share.
"""

from dataclasses import dataclass, field, replace
from typing import Any

import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor

from tada.adaptation.image_site import ImageSite
from tada.adaptation.method import PER_CLASS, Candidate, Method, MethodState, Step
from tada.adaptation.methods.source_only import SourceOnly
from tada.adaptation.noisy_sums import LEAST_PATIENTS
from tada.adaptation.weights import EXCLUDED, classify, with_head
from tada.equations import logistic
from tada.equations.class_sums import clipped
from tada.equations.dither import MOST_IN_SHARED_MEAN, Dither, secret_of
from tada.runtime.settings import Settings
from tada.tasks.multilabel.site import FindingsPool, mean_difference

SOURCE_PRECISION, INTERCEPT_PRECISION = 4.0, 1e-3
"""Of the factor on the source's logit, which is expected to be 1; and of the intercept."""

SIGNATURE = 1024
"""The length of a signature. A site's part in an average is read to about ``1 / sqrt`` of it."""

SURE = 4.0
"""By so many deviations a signature must stand out of an average to count as a part of it."""

USUAL_PREVALENCE = 0.1
"""Taken for a finding that is known only from sums with differential privacy."""


@dataclass(frozen=True, kw_only=True)
class Differences(MethodState):
    """What the sites share about each finding.

    Attributes:
        difference: ``(findings, width)``, their :func:`mean_difference` under the source's head.
        log_count: ``log(1 + n)``, for a site's ``n`` patients with it, or without if fewer.
        signature: ``(findings, SIGNATURE)``, random signs of each site's own. Their average tells
            a site how much of the other rows is its own, and how many sites are behind them.
    """

    difference: Tensor = field(metadata=PER_CLASS)
    log_count: Tensor = field(metadata=PER_CLASS)
    prevalence: Tensor = field(metadata=PER_CLASS)
    signature: Tensor = field(metadata=PER_CLASS)


class Auto(Method[ImageSite, Differences]):
    class Options(Settings):
        penalty: PositiveFloat = 0.25
        noise: NonNegativeFloat = 0.4

    def initial_state(self, source: MethodState) -> Differences:
        weight, bias = (source.weights[name] for name in ("class/weight", "class/bias"))
        return Differences(
            weights=with_head({}, weight, bias),
            labelled=source.labelled,
            difference=0 * weight,
            log_count=0 * bias,
            prevalence=0 * bias,
            signature=bias.new_zeros(len(bias), SIGNATURE),
        )

    def step(self, site: ImageSite, state: Differences, round: int) -> Step[Differences]:
        """Every round sends the same noise, so further rounds add and reveal nothing."""
        pool, here = _pool(site), site.pool.labelled_classes
        logits, difference = classify(site.source_weights, pool.features), 0 * state.difference
        for finding in here.nonzero()[:, 0].tolist():
            known = pool.known[:, finding]
            rows = pool.features, pool.found[:, finding], pool.patients, logits[:, finding]
            difference[finding] = mean_difference(*(tensor[known] for tensor in rows))
        cases, others = pool.count_patients(pool.found), pool.count_patients(~pool.allowed)
        count, spread = cases.minimum(others).float(), pool.geometry.spread.square().mean().sqrt()
        dither = Dither(
            secret_of([site.secret, others.tolist(), site.source.package.digest]),
            self.options.noise,
        )
        shared = replace(
            state,
            labelled=state.labelled | here,
            difference=difference
            + spread * dither.of_means(count, len(difference.T), most=MOST_IN_SHARED_MEAN),
            log_count=count.log1p(),
            prevalence=pool.found.sum(0) / pool.known.sum(0).clamp(min=1),
            signature=dither.normal(torch.ones_like(count), SIGNATURE).sign(),
        )
        rarer = torch.where(cases <= others, pool.found, ~pool.allowed) & here
        return Step(shared, rarer.float(), (pool.known & here).any(1))

    def from_others(self, site: ImageSite, state: Differences) -> Differences:
        """Take the site's own noisy vectors out of the averages, since it has its exact labels.

        With parts ``a`` in an average, the signatures' mean square is ``sum(a ** 2)``.
        """
        own, here = self.step(site, state, 1).state, site.pool.labelled_classes
        part = (state.signature * own.signature).mean(1) * here
        part = torch.where(part > SURE / SIGNATURE**0.5 * state.signature.std(1), part, 0)
        squares = state.signature.square().mean(1)
        everybody = state.log_count.expm1() / torch.where(squares > 0, squares, 1)
        others = torch.where(part < 0.95, 1 - part, 0)
        difference = state.difference - part[:, None] * own.difference
        return replace(
            state,
            difference=difference / others.clamp(min=0.05)[:, None],
            log_count=(others * everybody).log1p(),
        )

    def from_noisy_means(
        self, site: ImageSite, state: Differences, means: Tensor, counts: Tensor
    ) -> Differences:
        """Each finding that the source lacks points from the site's mean image to its mean."""
        radius = means.shape[1] ** 0.5
        learnt = site.roles.new & (counts >= LEAST_PATIENTS)
        return replace(
            state,
            labelled=learnt,
            difference=means - radius * clipped(site.pool.features, radius).mean(0),
            log_count=(counts * learnt).log1p(),
            prevalence=USUAL_PREVALENCE * learnt,
        )

    def shared_model(self, site: ImageSite, state: Differences) -> MethodState:
        return self._fit(site.hiding(site.pool.named), state)

    def possible(self, site: ImageSite, state: MethodState) -> Tensor:
        return state.labelled | ~site.roles.new

    def candidates(self, site: ImageSite, state: Differences, rounds: int) -> list[Candidate]:
        if not (taught := state.labelled | site.pool.labelled_classes).any():
            return []
        reason = "Each finding's head is fitted to the labels of this site and of the others."
        kinds = {"adapted": taught}
        if (taught & ~site.roles.new).any():
            kinds["source-heads"] = taught & site.roles.new

        def candidate(name: str, findings: Tensor) -> Candidate:
            model = self._fit(site, state, findings, calibrated=True)
            return Candidate(name, model, reason, lambda blind: self._fit(blind, state, findings))

        return [candidate(*kind) for kind in kinds.items()]

    def _fit(
        self,
        site: ImageSite,
        shared: Differences,
        findings: Tensor | bool = True,
        *,
        calibrated: bool = False,
    ) -> MethodState:
        """The source's head, with those of ``findings`` fitted that some site has labels for."""
        pool, source = _pool(site), site.source_weights
        axes, here = pool.geometry.axes, pool.labelled_classes
        scores, folds = (
            axes.scores(pool.features),
            pool.folds() if calibrated and here.any() else [],
        )
        weight, bias = source["class/weight"].clone(), source["class/bias"].clone()
        tensor, taught = bias.new_tensor, (here | shared.labelled) & findings
        for finding in taught.nonzero()[:, 0].tolist():
            count = shared.log_count[finding].expm1()
            mean, precision = axes.prior(shared.difference[finding], count, self.options.penalty)
            mean = torch.cat([mean, tensor([1.0, 0])])
            precision = torch.cat([precision, tensor([SOURCE_PRECISION, INTERCEPT_PRECISION])])
            inherited = (pool.features - axes.centre) @ weight[finding]
            design = F.pad(torch.cat([scores, inherited[:, None]], 1), (0, 1), value=1)
            if here[finding]:
                w = _fitted(design, pool, finding, (mean, precision), folds)
            else:
                w, prevalence = mean, shared.prevalence[finding]
                w[-1] = logistic.intercept_for(design @ w, prevalence)
            weight[finding] = axes.directions @ w[:-2] + w[-2] * weight[finding]
            bias[finding] = w[-1] - weight[finding] @ axes.centre
        bias = bias.masked_fill(site.roles.new & ~taught, EXCLUDED)
        return MethodState(weights=with_head({}, weight, bias), labelled=taught)


class Probe(Auto):
    """A baseline: each site alone."""

    federates = False


def _fitted(
    design: Tensor,
    pool: FindingsPool,
    finding: int,
    prior: tuple[Tensor, Tensor],
    folds: list[Tensor],
) -> Tensor:
    """A finding's coefficients, calibrated on held-out patients if every fold can be left out."""
    known, targets = pool.known[:, finding], pool.labels[:, finding]
    w, held_out = logistic.fit(design[known], targets[known], *prior), 0 * targets
    for fold in folds:
        if len(targets[rest := known & ~fold].unique()) < 2:
            return w
        held_out[fold] = design[fold] @ logistic.fit(design[rest], targets[rest], *prior)
    if folds:
        slope, intercept = logistic.platt(held_out[known], targets[known])
        w = slope * w
        w[-1] += intercept
    return w


def _pool(site: ImageSite) -> FindingsPool:
    assert isinstance(site.pool, FindingsPool)
    return site.pool


METHODS: dict[str, type[Method[Any, Any]]] = {
    "auto": Auto,
    "probe": Probe,
    "source-only": SourceOnly,
}
