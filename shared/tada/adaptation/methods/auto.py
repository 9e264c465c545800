"""The default method: one model of what differs at a site, fitted in three steps.

1. The source's logits get the site's offset and scale, by TADA's matching of gradient moments.
2. Labels correct that head, by a Bayesian regression whose prior widens with the shift.
3. UCDA's self-training looks for the classes' clusters, and counts as far as they are clean.

Sites share only each class's mean features, with noise. Offset, metric and head stay at the site.
docs/method.md gives the reasons.
"""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, Any

import torch
import torch.nn.functional as F
from pydantic import Field, NonNegativeFloat, PositiveFloat
from torch import Tensor

from tada.adaptation import normalisation
from tada.adaptation.calibration import Assessed
from tada.adaptation.descent import descend
from tada.adaptation.image_site import ImageSite
from tada.adaptation.method import PER_CLASS, Candidate, Method, MethodState, Step
from tada.adaptation.methods.probe import probe
from tada.adaptation.noisy_sums import LEAST_PATIENTS
from tada.adaptation.pool import hard
from tada.adaptation.pseudo_labels import Targets
from tada.adaptation.self_training import SelfTraining
from tada.adaptation.weights import (
    EXCLUDED,
    Weights,
    backbone_part,
    classify,
    with_head,
    without_backbone,
)
from tada.equations import laplace, shift, trajectory, unlabelled_classes
from tada.equations.class_sums import clipped
from tada.equations.dither import Dither
from tada.equations.linear import Linear
from tada.equations.neighbours import cohesion, smooth
from tada.equations.ridge import Posterior
from tada.recipe import Recipe
from tada.runtime.settings import Settings

STEPS = 8
"""Of self-training, and of spreading over the graph in each."""

SHIFTED, UNKNOWN_NOVELTY = 0.25, 0.5
"""The novelty from which clusters can count in full, and the one taken if nothing measures it."""

BACKGROUND_IMAGES = 1024
INTERCEPT, LEAST_PRIOR = 3.0, 0.05
"""Step 2's prior: the intercept's deviation over the weights', and the variance with no shift."""

NOISE_SAMPLE, MOST_NOISE = 256, 4.0
"""How many values sample the shared noise, and its largest deviation in a small class's mean."""

NEXT_GRADE = 0.2
"""The part of a grade's logit that comes from each neighbour's."""


class Options(Settings):
    """docs/method.md explains each."""

    shift_scale: PositiveFloat = 0.05
    evenness: Annotated[float, Field(gt=0, le=0.5)] = 0.35
    source_decay: Annotated[float, Field(ge=0, le=1)] = 0.6
    label_noise: PositiveFloat = 0.25
    logit_spread: PositiveFloat = 1.4
    anchor_lift: PositiveFloat = 0.12
    guess_weight: PositiveFloat = 0.1
    penalty: PositiveFloat = 2.5
    label_weight: PositiveFloat = 10.0
    sharpness: PositiveFloat = 12.0
    clean_above: float = 0.86
    shift_allowance: NonNegativeFloat = 0.1
    clean_width: PositiveFloat = 0.03
    cluster_weight: NonNegativeFloat = 4.0
    noise: NonNegativeFloat = 1.0


@dataclass(frozen=True, kw_only=True)
class ClassMeans(MethodState):
    """What the sites share. Its head gives an image the class of the nearest mean.

    Attributes:
        means: ``(classes, width)``, of the standardised features.
        noise: A sample of noise that is averaged as the means are, and so shows what they hold.
        log_size: ``log(1 + n)``, for the ``n`` images that a site has of a class; 0 for no mean.
        anchor_odds: The log odds that the sites have any source class that nobody labelled.
    """

    means: Tensor = field(metadata=PER_CLASS)
    noise: Tensor = field(metadata=PER_CLASS)
    log_size: Tensor = field(metadata=PER_CLASS)
    anchor_odds: Tensor


def _sigmoid(log_odds: float) -> float:
    return (1 + math.tanh(log_odds / 2)) / 2


def _novelty(site: ImageSite, distance: float, options: Options) -> float:
    """From 0 to 1: the part of a move of the site's mean that is put down to its laboratory."""
    excess = max(distance - 1 / len(site.pool.patients.unique()), 0)
    return excess / (excess + options.shift_scale)


def _source_novelty(site: ImageSite, options: Options, reference: Tensor | None = None) -> float:
    """Without the source's class means, ``reference`` is the best guess at its mean."""
    geometry, source = site.pool.geometry, site.source
    if classes := source.part("classes"):
        distance = shift.unexplained_shift(geometry.mean, classes["features"], classes["noise"])
        return _novelty(site, distance, options)
    if source.standardisation["mean"].any():
        reference = torch.zeros_like(geometry.mean)
    if reference is None:
        return UNKNOWN_NOVELTY
    centred = (site.pool.features - geometry.mean) / geometry.spread
    rows = source.head["weight"] * geometry.spread
    between = F.pad(torch.cat([rows, (centred @ rows.T).T @ centred]), (0, 0, 0, 1))
    distance = shift.unexplained_shift(
        (geometry.mean - reference) / geometry.spread, F.normalize(between)
    )
    return _novelty(site, distance, options)


class Fit:
    """A site's model, from its images, its labels and the shared class means.

    Attributes:
        borrowed: The new classes that only other sites have labels for.
        examples: Their shared means, whitened and denoised.
        untaught: The classes that only the source can recognise.
        contested: Whether those compete with classes that the source knows nothing about.
    """

    def __init__(
        self, site: ImageSite, shared: ClassMeans, recipe: Recipe, options: Options
    ) -> None:
        self.site, self.pool, self.shared = site, site.pool, shared
        self.recipe, self.options = recipe, options
        roles, geometry, here = site.roles, site.pool.geometry, site.pool.labelled_classes
        self.ridge, self.regression = geometry.ridge, geometry.regression(options.penalty)
        self.has_mean = (shared.log_size > 0) & site.present
        self.borrowed = shared.labelled & self.has_mean & roles.new & ~here
        self.labelled = here | self.borrowed
        self.novelty = _source_novelty(site, options)
        self.likeness, self.means = self._shared_means()
        noisy = self.ridge.whiten(self.means[self.borrowed])
        once = self.regression.denoised(noisy)  # Twice, since a label must not shrink much.
        self.examples = once + self.regression.denoised(noisy - once)

        self.untaught = roles.untaught(self.labelled) & site.present
        self.typical, self.anchor_odds = torch.zeros_like(self.pool.features[:, 0]), 0.0
        if self.labelled.any() and self.untaught.any():
            labels, means = self.pool.labels[:, here], once
            typical = unlabelled_classes.typicality(self.regression, geometry.graph, labels, means)
            self.anchor_odds = unlabelled_classes.log_odds(typical, labels, options.anchor_lift)
            self.typical = typical.amax(1)
        self.background = ~self.pool.labelled & (self.typical <= self.typical.quantile(0.5))
        self.contested = bool((self.labelled & ~roles.inherited).any() & self.untaught.any())
        if self.contested and (float(shared.anchor_odds) or self.anchor_odds) < 0:
            self.untaught, self.contested = self.untaught & shared.labelled, False
        self.possible = self.labelled | self.untaught
        if not self.possible.any():  # The site says it has only classes that nobody taught.
            self.possible = site.present
        self.allowed = self.pool.allowed & self.possible
        self.allowed |= self.possible & ~self.allowed.any(1, keepdim=True)

    def _shared_means(self) -> tuple[float, Tensor]:
        """How like the other sites this one is, and their class means at its offset."""
        means, known, geometry = self.shared.means, self.has_mean, self.pool.geometry
        if not known.any():
            return 0, means
        noise = self.shared.noise[known].square().mean(1).diag()
        distance = shift.unexplained_shift(
            geometry.mean / geometry.spread, means[known] / geometry.spread, noise
        )
        novelty = _novelty(self.site, distance, self.options)
        if known.equal(self.site.present):  # Else the site's mean may hold classes that these lack.
            sizes = F.normalize(self.shared.log_size[known].expm1(), p=1, dim=0)
            means = means + novelty * (geometry.mean - sizes @ means[known])
        # A mean that lies farther out than the site's images holds another site's offset too.
        images, gaps = ((x - geometry.mean) / geometry.spread for x in (self.pool.features, means))
        lengths = gaps.square().mean(1) - self.shared.noise.square().mean(1)
        reach = (images.square().mean(1).quantile(0.9) / lengths.clamp(min=1e-6)).clamp(max=1)
        means = geometry.mean + reach[:, None] * (means - geometry.mean)
        return (1 - novelty) * float(reach[known].min()), means

    def beliefs(self, logits: Tensor) -> Tensor:
        """Each image's probabilities, among the classes that its label allows."""
        return logits.masked_fill(~self.allowed, 2 * EXCLUDED).softmax(1)

    def _head(self, solution: Tensor, intercept: Tensor) -> Linear:
        logits = self.ridge.whitened @ solution + intercept
        return Linear(*self.ridge.head(solution, intercept), logits)

    @cached_property
    def aligned(self) -> tuple[Linear, Tensor, float]:
        """Step 1: the source's head for this site, its class mix, and a logit in probability."""
        site, source = self.site, self.site.source
        kinship, temperature = (
            site.roles.kinship * self.possible[:, None],
            source.package.info.temperature,
        )
        centring = torch.eye(kinship.shape[1]).to(kinship) - 1 / kinship.shape[1]
        head = Linear(**source.head, logits=source.source_logits(self.pool.features))
        head = head.mapped(centring / temperature)
        if not kinship.any():
            return head.mapped(kinship), self.possible / self.possible.sum(), 0
        if classes := source.part("classes"):
            moments = trajectory.Moments(
                classes["mean"] / temperature, classes["variance"] / temperature**2
            )
        else:
            moments = shift.guessed_moments(head.logits)
        stated = site.class_mix @ kinship if site.class_mix is not None else 0 * kinship[0]
        rows = (
            self.background if self.contested and self.background.any() else self.pool.named | True
        )
        found = shift.align(
            head.logits[rows],
            moments,
            F.normalize(stated if stated.any() else kinship.any(0).float(), p=1, dim=0),
            novelty=self.novelty if self.recipe.losses.cross_domain else 0,
            evenness=None if stated.any() else self.options.evenness * (1 + self.novelty),
        )
        inherited = kinship.any(1).float()
        to_classes = (inherited.diag() - inherited.outer(inherited) / inherited.sum()) @ kinship
        slope = moments.mean.trace() / (moments.mean.square() + moments.variance + 1e-9).sum()
        mix = kinship @ (found.mix / kinship.sum(0).clamp(min=1))
        return (
            head.shifted(-found.offset).mapped(found.scale * to_classes),
            mix,
            max(float(slope), 0),
        )

    def _examples(self, prior: Linear) -> tuple[Tensor, Tensor]:
        """Each image's target and weight in step 2.

        Beside the labels, the images least like them stand in for the untaught classes, with the
        source's answers. Otherwise the labelled classes would spread over all images.
        """
        pool = self.pool
        guesses = self.beliefs(prior.logits.masked_fill(~self.site.roles.inherited, EXCLUDED))
        background = self.background.clone()
        for guessed in (hard(guesses) > 0).T:  # Also for a class that is like a labelled one.
            if (rows := guessed & ~pool.labelled).any():
                background |= rows & (self.typical <= self.typical[rows].quantile(0.25))
        weights = background * (guesses @ self.untaught.float())
        weights *= (weights > 0).cumsum(0) <= BACKGROUND_IMAGES
        presence = 1 if self.contested else _sigmoid(self.anchor_odds)
        total = presence * self._labels_per_class
        targets = F.normalize(guesses * self.untaught, p=1)
        weights *= (targets @ (total / (weights @ targets).clamp(min=1e-6))).clamp(max=1)
        return pool.labels.where(pool.labelled[:, None], targets), pool.label_balance + weights

    @property
    def _labels_per_class(self) -> float:
        counts = self.pool.labels.sum(0)[self.pool.labelled_classes]
        return float(counts.mean()) if len(counts) else self.options.label_weight

    @cached_property
    def supervised(self) -> tuple[Linear, Tensor]:
        """Step 2: the head after the labels, and the class mix. Borrowed means count too."""
        (prior, mix, slope), options, even = (
            self.aligned,
            self.options,
            self.possible / self.possible.sum(),
        )
        if not self.labelled.any():
            return prior, mix
        targets, weights = self._examples(prior)
        rows, means = weights > 0, self.examples @ self.pool.geometry.root + self.pool.geometry.mean
        targets = torch.cat([targets[rows], self.borrowed.diag()[self.borrowed].float()])
        weights = F.pad(weights[rows], (0, len(means)), value=self._labels_per_class).sqrt()[
            :, None
        ]
        design = torch.cat([self.ridge.whitened[rows], self.examples])
        expected = torch.cat([prior.logits[rows], F.linear(means, prior.weight, prior.bias)])

        prior_weight = slope * (1 - options.source_decay * self.novelty)
        new = (self.labelled & self.site.roles.new).any()
        variance = 1 if new else min(self.novelty + LEAST_PRIOR, 1)
        residuals = weights * (targets - even - prior_weight * expected)
        posterior = Posterior(
            weights * F.pad(design, (0, 1), value=INTERCEPT), options.label_noise / variance
        )
        solution = posterior.gains.T @ residuals
        head = self._head(solution[:-1], INTERCEPT * solution[-1])
        head.logits[rows] = (posterior.held_out(solution, residuals) / weights)[: int(rows.sum())]
        head = head.plus(prior, prior_weight)

        spread = head.logits[:, self.possible].var(0, correction=0).mean().sqrt().clamp(min=1e-3)
        head, mix = head.mapped((options.logit_spread / spread * self.possible).diag()), even
        for _ in range(shift.EM_STEPS):
            mix = shift.class_mix(head.logits, mix, options.evenness)
        return head, mix

    @cached_property
    def clustered(self) -> tuple[Linear, Tensor]:
        """Step 3: a head that gives 1 to a class's cluster and 0 to others, and the pseudo-labels.

        An image's own pseudo-label is held out of its score, so an error cannot confirm itself.
        """
        (start, mix), pool, options = self.supervised, self.pool, self.options
        regression, settings = self.regression, self.recipe.pseudo_labels
        prior = start.logits * (options.guess_weight if self.contested else 1)
        beliefs = self.beliefs(start.logits + mix.clamp(min=1e-6).log())
        worth = torch.where(pool.labelled, options.label_weight, 1)[:, None]
        elsewhere = self.likeness * self.shared.log_size.expm1() * self.has_mean * self.possible
        means = regression.denoised(self.ridge.whiten(self.means))
        from_others = regression.solve(means.T * elsewhere)
        # Where the sites are alike, the shared means know better than this site's first beliefs.
        weights = torch.where(pool.labelled[:, None] | (elsewhere == 0), 1, 1 - self.likeness)
        for _ in range(STEPS // 2 if self.contested else STEPS):
            spread = smooth(worth * beliefs, pool.geometry.graph, settings.smoothing, STEPS)
            members = worth * weights * F.normalize(spread.square() * self.allowed, p=1)
            solution = regression.gains.T @ (members - members.mean(0)) + from_others
            scores = regression.held_out(solution, members - members.mean(0))
            gain, floor = _to_unit_gap(scores, members, means @ solution, elsewhere)
            scores = gain * self.possible * (scores - floor)
            logits = prior + options.sharpness * scores
            beliefs, weights = self.beliefs(logits), torch.ones_like(worth)
            if settings.laplace and not self.contested:  # Certainty would entrench a guess.
                noise = (options.sharpness * (scores - beliefs)).square().mean()
                predictive = laplace.probit(logits, regression.variances(noise))
                weights = laplace.certainty(self.beliefs(predictive))[:, None]
        gain = gain * self.possible
        return self._head(solution * gain, -floor * gain)._replace(logits=scores), beliefs

    @cached_property
    def cleanness(self) -> float:
        """At most 1: how well held-out scores and other patients repeat the clusters."""
        head, beliefs = self.clustered
        answers = hard(beliefs)
        variance = (answers - answers.mean(0)).square().sum().clamp(min=1)
        explained = 1 - (head.logits - answers).square().sum() / variance
        return float(explained.minimum(cohesion(answers, self.pool.strangers)))

    @cached_property
    def trust(self) -> float:
        """From 0 to 1: how far the clusters count. Against a guess, they need be less clean.

        Where the images are like the source's and no class is new, the source knows better.
        """
        if not self.recipe.losses.pseudo_label:
            return 0
        options, new = self.options, (self.labelled & self.site.roles.new).any()
        needed = options.clean_above - options.shift_allowance * self.novelty
        lead = self.cleanness - needed / (2 if self.contested else 1)
        unknown = 1 if new else min(self.novelty / SHIFTED, 1) ** 2
        return unknown * _sigmoid(lead / options.clean_width)

    @cached_property
    def model(self) -> Linear:
        """The bias gets half the log of the mix: between accuracy and balanced accuracy."""
        (head, mix), site, options = self.supervised, self.site, self.options
        size = head.logits[:, self.possible].var(1, correction=0).mean().sqrt()
        weight = options.cluster_weight / (options.guess_weight if self.contested else 1)
        clusters, before, after = (
            self.clustered[0],
            hard(self.beliefs(head.logits)),
            hard(self.clustered[1]),
        )
        if self.contested:  # Step 2 still parts an emptied class from the one that took it.
            emptied = before.any(0) & ~after.any(0)
            own = torch.eye(len(emptied)).to(before)
            clusters = clusters.mapped(hard(before.T @ after).where(emptied[:, None], own))
        head = head.plus(clusters, self.trust * weight * size)
        if site.grades is not None:
            steps = (
                ((site.grades[:, None] - site.grades).abs() == 1)
                & self.possible
                & self.possible[:, None]
            )
            head = head.mapped((1 - NEXT_GRADE * steps.sum(1)).diag() + NEXT_GRADE * steps)
        mix = mix if site.class_mix is None else site.class_mix
        return head.shifted(mix.clamp(min=1e-4).log() / 2)

    @property
    def most_accuracy(self) -> float:
        """What the source's confidence and held-out labels speak for. Clean clusters lift it."""
        pool, source = self.pool, self.aligned[0].logits.masked_fill(~self.possible, EXCLUDED)
        confidence = source.softmax(1).amax(1).mean()
        answers = hard(self.model.logits.masked_fill(~self.possible, EXCLUDED))
        recalls = (answers * pool.labels).sum(0) / pool.labels.sum(0).clamp(min=1)
        checked = F.normalize(answers.sum(0) * pool.labelled_classes, p=1, dim=0) @ recalls
        labels, knows = pool.labelled.sum(), not (self.labelled & self.site.roles.new).any()
        weight = labels / (labels + self.options.label_weight)
        prior = float(confidence) if knows or self.contested else 1
        bound = float(weight * checked + (1 - weight) * prior)
        return bound + self.trust * (1 - bound)

    def reason(self) -> str:
        shifted = f"On a scale to 1, the images differ from the source's by {self.novelty:.2f}."
        if self.novelty == UNKNOWN_NOVELTY:
            shifted = "The package does not show how far the images differ from the source's."
        clean = f"Their clusters are {max(self.cleanness, 0):.2f} clean, out of 1"
        return f"{shifted} {clean}, and self-training counts {self.trust:.0%}."


def _to_unit_gap(
    scores: Tensor, members: Tensor, of_means: Tensor, elsewhere: Tensor
) -> tuple[Tensor, Tensor]:
    """The gain and floor under which each class's score averages 1 in it, and 0 in the others.

    The scores ``of_means`` stand in for a class that the site has hardly any image of.
    """
    sizes, own = members.sum(0) + elsewhere + 1e-6, members.sum(0) + elsewhere.clamp(max=3) + 1e-6
    levels = (members.T @ scores + elsewhere.clamp(max=3)[:, None] * of_means) / own[:, None]
    floor = (sizes @ levels - sizes * levels.diag()) / (sizes.sum() - sizes).clamp(min=1e-6)
    gap = levels.diag() - floor
    return torch.where(gap > 1e-6, sizes / (sizes + 1) / gap, 0), floor


class Auto(Method[ImageSite, ClassMeans]):
    Options = Options

    def __new__(cls, recipe: Recipe) -> Any:
        """With another teacher than the graph, it is self-training on both papers' losses."""
        published = recipe.pseudo_labels.teacher != "graph"
        return SelfTraining(recipe) if published else super().__new__(cls)

    def initial_state(self, source: MethodState) -> ClassMeans:
        weight = source.weights["class/weight"]
        return ClassMeans(
            weights={k: v for k, v in source.weights.items() if not k.startswith("adapter/")},
            labelled=source.labelled,
            means=torch.zeros_like(weight),
            noise=weight.new_zeros(len(weight), NOISE_SAMPLE),
            log_size=weight.new_zeros(len(weight)),
            anchor_odds=weight.new_zeros(1),
        )

    def begin(self, site: ImageSite) -> ImageSite:
        """A checkpoint's BatchNorm takes the site's statistics, as far as the site differs."""
        source = site.source
        if not source.package.info.trained_head or not normalisation.batch_norms(source.backbone):
            return site
        encoder = source.copy_backbone()
        normalisation.estimate_statistics(site, encoder, self.recipe.seed)
        own = {k: v for k, v in source.changes(encoder).items() if v.is_floating_point()}
        reference = None if source.part("classes") else site.features(own).mean(0)
        novelty = _source_novelty(site, self.options, reference)
        frozen = source.tensors({name: source.package.arrays[name] for name in own})
        return site.with_local_weights({k: frozen[k].lerp(own[k], novelty) for k in own})

    def step(self, site: ImageSite, state: ClassMeans, round: int) -> Step[ClassMeans]:
        """Move the shared means towards this site's. Over the rounds, the noise evens out."""
        fit = self._fit(site, state)
        members = fit.clustered[1] * (fit.labelled | ~site.roles.new)
        if fit.contested and (site.present & ~fit.possible).any():
            members *= fit.labelled  # The untaught classes hold those that it has yet to learn.
        sizes, pool = members.sum(0), fit.pool
        dither = Dither(site.secret + str(round).encode(), self.options.noise)
        deviations = dither.deviations(sizes, pool.features.shape[1], most=MOST_NOISE)
        means = members.T @ pool.features / sizes.clamp(min=1e-6)[:, None]
        means += pool.geometry.spread * dither.normal(deviations, means.shape[1])
        rate = torch.where(state.log_size > 0, 2 / (round + 1), 1.0)
        # Later, borrowed means have absorbed images of untaught classes, and would hide them.
        odds = state.anchor_odds + (round <= 2) / round * (fit.anchor_odds - state.anchor_odds)
        shared = ClassMeans(
            weights=_nearest_mean(state) | self._tuned_blocks(site, fit, round),
            labelled=state.labelled | fit.labelled,
            means=state.means.lerp(means, rate[:, None]),
            noise=state.noise.lerp(dither.normal(deviations, NOISE_SAMPLE), rate[:, None]),
            log_size=state.log_size.lerp(sizes.log1p(), rate),
            anchor_odds=odds,
        )
        return Step(shared, members, pool.named | True)

    def shared_model(self, site: ImageSite, state: ClassMeans) -> MethodState:
        return self._kept(self._fit(site, state))

    def candidates(self, site: ImageSite, state: ClassMeans, rounds: int) -> list[Candidate]:
        for round in (
            range(rounds + 1, self.recipe.rounds + 1) if backbone_part(state.weights) else ()
        ):
            blocks = self._tuned_blocks(site, self._fit(site, state), round)
            state = replace(state, weights=state.weights | blocks)
        fit = self._fit(site, state)
        found = [
            Candidate(
                "adapted",
                self._kept(fit),
                fit.reason(),
                lambda blind: self.shared_model(blind, state),
            )
        ]
        plain = replace(site, source_weights=without_backbone(site.source_weights))

        def probed(blind: ImageSite) -> MethodState:
            pool = blind.pool.with_features(site.frozen)
            return probe(replace(plain, pool=pool))

        if not (fit.possible & ~site.pool.labelled_classes).any():
            found.append(Candidate("probe", probed(site), refit=probed))
        if not (fit.labelled & site.roles.new).any():
            found.append(Candidate("source-only", MethodState.unlabelled(plain.source_weights)))
        return found

    def possible(self, site: ImageSite, state: MethodState) -> Tensor:
        return super().possible(site, state) & (state.weights["class/bias"] > EXCLUDED)

    def from_noisy_means(
        self, site: ImageSite, state: ClassMeans, means: Tensor, counts: Tensor
    ) -> ClassMeans:
        """Only the classes that the site cannot learn by itself are worth the noise."""
        geometry, radius = site.pool.geometry, means.shape[1] ** 0.5
        learnt = site.roles.new & (counts >= LEAST_PATIENTS) & ~site.pool.labelled_classes
        means = means - radius * clipped(site.frozen, radius).mean(0) + geometry.mean
        coarse = geometry.regression(self.options.penalty).denoised(geometry.ridge.whiten(means))
        means = coarse @ geometry.root + geometry.mean
        return replace(state, labelled=learnt, means=means, log_size=learnt * math.log(2))

    def _fit(self, site: ImageSite, state: ClassMeans) -> Fit:
        if backbone_part(state.weights):
            features = site.features(state.weights | site.local_weights)
            site = replace(site, pool=site.pool.with_features(features))
        return Fit(site, _with_means_from_head(site, state), self.recipe, self.options)

    def _kept(self, fit: Fit) -> MethodState:
        weight, bias, logits = fit.model
        weights = fit.shared.weights | fit.site.local_weights
        return Assessed(
            weights=with_head(weights, weight, bias.masked_fill(~fit.possible, EXCLUDED)),
            labelled=fit.labelled,
            held_out=logits.masked_fill(~fit.possible, EXCLUDED),
            most_accuracy=fit.most_accuracy,
        )

    def _tuned_blocks(self, site: ImageSite, fit: Fit, round: int) -> Weights:
        """With ``training.depth``: the blocks after gradient steps on the model's answers."""
        if not backbone_part(fit.shared.weights):
            return {}
        beliefs = fit.beliefs(fit.model.logits)
        certainty = laplace.certainty(beliefs)
        targets = Targets(beliefs, certainty, certainty, fit.possible)
        tuned = descend(site, self._kept(fit).weights, targets, self.recipe, round)
        return {
            k: tuned[k] for k in fit.shared.weights.keys() - without_backbone(fit.shared.weights)
        }


def _with_means_from_head(site: ImageSite, state: ClassMeans) -> ClassMeans:
    """A shared model of release 0.2.0 or of another method has a head, and no means.

    Each new class that it knows then gets the mean of the images that the head gives it here.
    """
    lacking = state.labelled & site.roles.new & (state.log_size == 0)
    if not lacking.any():
        return state
    members = hard(classify(state.weights, site.pool.features)) * lacking
    sizes = members.sum(0)
    means = members.T @ site.pool.features / sizes.clamp(min=1)[:, None]
    return replace(
        state,
        means=means.where(lacking[:, None], state.means),
        log_size=state.log_size + sizes.log1p(),
    )


def _nearest_mean(state: ClassMeans) -> Weights:
    """The shared head. It comes from the last round's means alone, so it tells nothing more."""
    known = state.log_size > 0
    if not known.any():
        return state.weights
    means = (state.means - state.means[known].mean(0)) / state.means.shape[1] ** 0.5
    lengths = (means * (state.means + state.means[known].mean(0))).sum(1)
    lengths -= state.noise.square().mean(1) * state.means.shape[1] ** 0.5
    return with_head(state.weights, means, -lengths / 2)


METHOD = Auto
