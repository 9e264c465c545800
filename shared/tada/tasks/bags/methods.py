"""The methods of ``task: bags``. docs/bags.md gives the reasons.

Each class gets a linear discriminant on tiles, in the site's own covariance. Its mean difference
comes from the site's labelled bags, from the other sites and from the source, the last two noisy.
"""

from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor

from tada.adaptation.method import PER_CLASS, Candidate, Method, MethodState, Step
from tada.adaptation.methods.source_only import SourceOnly
from tada.adaptation.noisy_sums import LEAST_PATIENTS
from tada.adaptation.weights import EXCLUDED, with_head
from tada.equations.dither import MOST_IN_SHARED_MEAN, Dither
from tada.runtime.settings import Settings
from tada.tasks.bags import pooling
from tada.tasks.bags.site import BagSite, contrast, side_weights
from tada.tasks.bags.source_weights import FRACTION, FRACTIONS

SELECTIONS = 3
"""How often the best tiles are chosen anew."""

BLENDS = (0.0, 0.7)
"""How much of the source's own head may be added, at equal spread."""

SOURCE_PATIENTS = 2.0
"""The source is another laboratory, so its mean difference counts as that of so few patients."""


class Options(Settings):
    shrinkage: PositiveFloat = 0.02
    noise: NonNegativeFloat = 1.0


@dataclass(frozen=True, kw_only=True)
class Contrasts(MethodState):
    """What the sites share about each class.

    Attributes:
        difference: ``(classes, width)``, by :func:`contrast`.
        log_count: ``log(1 + n)``, for a site's ``n`` patients with it, or without if fewer.
    """

    difference: Tensor = field(metadata=PER_CLASS)
    log_count: Tensor = field(metadata=PER_CLASS)


class BagMeans(Contrasts):
    """Under differential privacy, the difference is that of the bags' means over all tiles."""


class Scorer(NamedTuple):
    """A tile's score is ``(features - axes.centre) @ weight``."""

    weight: Tensor
    scores: Tensor

    def unit(self) -> "Scorer":
        spread = self.scores.std(correction=0).clamp(min=1e-12)
        return Scorer(self.weight / spread, self.scores / spread)


class ClassFit:
    """One class against all others at a site."""

    def __init__(self, site: BagSite, shared: Contrasts, index: int, options: Options) -> None:
        self.site, self.options, pool, axes = site, options, site.pool, site.axes
        self.positive = pool.labels[:, index] > 0
        self.negative = pool.labelled & ~self.positive
        weight = site.source_weights["class/weight"][index]
        self.source = Scorer(weight, site.tiles @ weight - axes.centre @ weight).unit()
        self.fraction = float(shared.weights[FRACTION][index])
        self.told = [axes.evidence(shared.difference[index], shared.log_count[index].expm1())]
        self.of_means = isinstance(shared, BagMeans)
        differences = site.source.part("bags").get("difference", ())
        if index < len(differences):
            self.told.append(axes.evidence(differences[index], weight.new_tensor(SOURCE_PATIENTS)))
        self.blends = BLENDS if weight.any() else BLENDS[:1]

    @cached_property
    def patients(self) -> Tensor:
        """Those with the class, and those without."""
        return self.site.pool.count_patients(torch.stack([self.positive, self.negative], 1))

    def scorer(self, fraction: float, blend: float, usable: Tensor | bool = True) -> Scorer:
        """From what was told, and from the labels of the ``usable`` bags."""
        site, told = self.site, self.told
        sides = [
            side_weights(s & usable, site.pool.patients) for s in (self.positive, self.negative)
        ]
        if self.of_means and fraction < 1 and sides[0].any():
            # Means hold little of the best tiles, and their noise would pick the wrong ones.
            told = [(told[0][0], 0 * told[0][1]), *told[1:]]
        found = self._discriminant(told, blend)
        if sides[0].any():
            count = min(1 / side.square().sum() for side in sides if side.any())
            for selection in range(SELECTIONS + (blind := not found.scores.any())):
                over = 1.0 if blind and not selection else fraction
                own = contrast(site.bags, found.scores, over, *sides) @ site.scores
                found = self._discriminant([*told, (own, count / site.axes.variances)], blend)
        return found

    def held_out(self, fraction: float, blend: float | None) -> Tensor:
        """The scores of the labelled bags' tiles, each without its patient's labels."""
        scores = 0 * self.source.scores
        for fold in self.site.pool.folds():
            scorer = self.source if blend is None else self.scorer(fraction, blend, ~fold)
            scores = torch.where(fold[self.site.bags.owners], scorer.scores, scores)
        return scores

    def best(self, *, as_source: bool = False) -> tuple[Scorer, Tensor, float]:
        """A scorer in logits, its threshold and its fraction, by held-out labels if there are any.

        Args:
            as_source: Keep the direction of the source's head, if it has the class.
        """
        blends = (None,) if as_source and self.source.weight.any() else self.blends
        fraction, blend = self.fraction, blends[-1]
        bags, labelled = self.site.bags, self.site.pool.labelled
        if checked := bool((self.patients >= 2).all()):
            tried = {way: self.held_out(*way) for way in product(FRACTIONS, blends)}
            fraction = pooling.fraction_for(bags, tried.values(), self.positive, self.negative)
            pooled = {
                b: (bags.pooled(tried[fraction, b], fraction)[labelled], self.positive[labelled])
                for b in blends
            }
            blend = max(pooled, key=lambda b: pooling.distance(*pooled[b]))
        scorer = self.source if blend is None else self.scorer(fraction, blend)
        if checked:
            threshold, slope = pooling.separation(*pooled[blend])
        else:
            threshold, slope = pooling.unlabelled(bags, scorer.scores, fraction)
        return Scorer(slope * scorer.weight, slope * scorer.scores), slope * threshold, fraction

    def _discriminant(self, evidence: list[tuple[Tensor, Tensor]], blend: float) -> Scorer:
        axes = self.site.axes
        differences, precisions = map(torch.stack, zip(*evidence, strict=True))
        difference = (precisions * differences).sum(0) / precisions.sum(0).clamp(min=1e-12)
        w = difference / (axes.variances + self.options.shrinkage * axes.variances.sum())
        own = Scorer(axes.directions @ w, self.site.scores @ w).unit()
        return Scorer(*(a + blend * b for a, b in zip(own, self.source, strict=True))).unit()


class Auto(Method[BagSite, Contrasts]):
    Options = Options

    def initial_state(self, source: MethodState) -> Contrasts:
        weight, bias = (source.weights[name] for name in ("class/weight", "class/bias"))
        weights = with_head({FRACTION: source.weights[FRACTION]}, weight, bias)
        return Contrasts(
            weights=weights, labelled=source.labelled, difference=0 * weight, log_count=0 * bias
        )

    def step(self, site: BagSite, state: Contrasts, round: int) -> Step[Contrasts]:
        """Every round sends the same, so further rounds add and reveal nothing."""
        pool, own = site.pool, self.initial_state(MethodState.unlabelled(site.source_weights))
        difference, fractions = 0 * own.difference, own.weights[FRACTION].clone()
        members, counts = 0 * pool.labels, 0 * own.log_count
        for index in range(1, len(site.classes)):
            fit = ClassFit(site, own, index, self.options)
            if fit.patients.all():
                scorer, _, fraction = fit.best()
                sides = (side_weights(s, pool.patients) for s in (fit.positive, fit.negative))
                difference[index] = (
                    contrast(site.bags, scorer.scores, fraction, *sides) @ site.tiles
                )
                members[:, index] = (fit.positive, fit.negative)[int(fit.patients.argmin())]
                fractions[index], counts[index] = fraction, fit.patients.min()
        noise = Dither(site.secret, self.options.noise).of_means(
            counts, len(difference.T), most=MOST_IN_SHARED_MEAN
        )
        shared = Contrasts(
            weights=state.weights | {FRACTION: fractions},
            labelled=state.labelled | (counts > 0),
            difference=difference + noise * site.tiles[:4096].var(0, correction=0).mean().sqrt(),
            log_count=counts.log1p(),
        )
        return Step(shared, members, pool.labelled & members.any())

    def from_noisy_means(
        self, site: BagSite, state: Contrasts, means: Tensor, counts: Tensor
    ) -> Contrasts:
        counts = counts.minimum(counts[0])
        learnt = F.pad(counts[1:] >= LEAST_PATIENTS, (1, 0))
        return BagMeans(
            weights=state.weights,
            labelled=learnt,
            difference=means - means[0],
            log_count=(counts * learnt).log1p(),
        )

    def shared_model(self, site: BagSite, state: Contrasts) -> MethodState:
        return self._model(site.hiding(site.pool.named), state) if state.labelled.any() else state

    def possible(self, site: BagSite, state: MethodState) -> Tensor:
        return state.labelled | ~site.roles.new

    def candidates(self, site: BagSite, state: Contrasts, rounds: int) -> list[Candidate]:
        if not (state.labelled | site.pool.labelled_classes)[1:].any() and site.resembles_source:
            return []
        reason = "The tiles' scores are fitted to this site's tiles, and to any labelled bags."

        def candidate(name: str, as_source: bool) -> Candidate:
            def fit(site: BagSite) -> MethodState:
                return self._model(site, state, as_source=as_source)

            return Candidate(name, fit(site), reason, fit)

        return [candidate("adapted", False), candidate("source-recalibrated", True)]

    def _model(self, site: BagSite, shared: Contrasts, *, as_source: bool = False) -> MethodState:
        weight, bias, fractions = (
            site.source_weights[name].clone() for name in ("class/weight", "class/bias", FRACTION)
        )
        taught = shared.labelled | site.pool.labelled_classes
        for index in range(1, len(site.classes)):
            if site.roles.new[index] and not taught[index]:
                bias[index] = EXCLUDED
                continue
            unchecked = not (site.roles.new[index] or site.pool.labelled_classes[index])
            if unchecked and site.resembles_source:  # Only labels give a better threshold.
                continue
            fit = ClassFit(site, shared, index, self.options)
            scorer, threshold, fractions[index] = fit.best(as_source=as_source)
            weight[index], bias[index] = (
                scorer.weight,
                -threshold - scorer.weight @ site.axes.centre,
            )
        return MethodState(weights=with_head({FRACTION: fractions}, weight, bias), labelled=taught)


class Probe(Auto):
    """A baseline: each site alone."""

    federates = False


METHODS: dict[str, type[Method[Any, Any]]] = {
    "auto": Auto,
    "probe": Probe,
    "source-only": SourceOnly,
}
