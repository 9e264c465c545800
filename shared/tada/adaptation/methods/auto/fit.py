"""A site's model: the three steps, each counted as far as it can be trusted."""

from functools import cached_property

import torch
import torch.nn.functional as F

from tada.adaptation.methods.auto.align import align
from tada.adaptation.methods.auto.correct import correct
from tada.adaptation.methods.auto.evidence import Evidence
from tada.adaptation.methods.auto.self_train import cleanness, self_train
from tada.adaptation.pool import hard
from tada.adaptation.weights import EXCLUDED
from tada.equations.linear import Linear
from tada.recipe import Recipe

SHIFTED = 0.17
"""The novelty from which clusters can count in full."""

AGAINST_A_GUESS = 0.75
"""The part of the usual cleanness that clusters need where step 2 is only a guess."""

NEXT_GRADE = 0.2
"""The part of a grade's logit that comes from each neighbour's."""

SHARED_ERRORS = 0.08
"""The part of their agreement in which steps 2 and 3 are both wrong, at a novelty of 1."""


class Fit:
    def __init__(self, known: Evidence, recipe: Recipe) -> None:
        self.known, self._self_trains = known, bool(recipe.losses.pseudo_label)
        self.aligned = align(known, match_moments=bool(recipe.losses.cross_domain))
        self.corrected, self.mix = correct(known, self.aligned)
        self.clusters = self_train(known, self.corrected, self.mix, recipe.pseudo_labels)

    @cached_property
    def cleanness(self) -> float:
        return cleanness(self.known, self.clusters)

    @cached_property
    def trust(self) -> float:
        """From 0 to 1: how far the clusters count. Against a guess, they need be less clean.

        Where the images are like the source's and no class is new, the source knows better.
        """
        known, options = self.known, self.known.options
        if not self._self_trains:
            return 0
        by_chance = (len(known.pool.features) + float(known.elsewhere.sum())) ** -0.5
        needed = options.clean_above - options.shift_allowance * known.novelty
        lead = self.cleanness - by_chance - needed * (AGAINST_A_GUESS if known.contested else 1)
        unknown = 1 if known.has_new_class else min(known.novelty / SHIFTED, 1) ** 2
        return unknown * float(torch.tensor(lead / options.clean_width).sigmoid())

    @cached_property
    def model(self) -> Linear:
        """The bias gets half the log of the mix: between accuracy and balanced accuracy."""
        known, site, options = self.known, self.known.site, self.known.options
        head, clusters, possible = self.corrected, self.clusters.head, known.possible
        size = head.logits[:, possible].var(1, correction=0).mean().sqrt()
        weight = options.cluster_weight
        if known.contested:  # Step 2 is a guess, but parts an emptied class from its taker.
            weight /= options.guess_weight
            before, after = hard(known.beliefs(head.logits)), hard(self.clusters.beliefs)
            emptied = before.any(0) & ~after.any(0)
            own = torch.eye(len(emptied)).to(before)
            clusters = clusters.mapped(hard(before.T @ after).where(emptied[:, None], own))
        head = head.plus(clusters, self.trust * weight * size)
        if site.grades is not None:
            steps = ((site.grades[:, None] - site.grades).abs() == 1) & possible & possible[:, None]
            head = head.mapped((1 - NEXT_GRADE * steps.sum(1)).diag() + NEXT_GRADE * steps)
        mix = self.mix if site.class_mix is None else site.class_mix
        return head.shifted(mix.clamp(min=1e-4).log() / 2)

    @property
    def most_accuracy(self) -> float:
        """What held-out labels speak for, and without them the source. Clean clusters lift it."""
        known, pool = self.known, self.known.pool
        answers = hard(self.model.logits.masked_fill(~known.possible, EXCLUDED))
        recalls = (answers * pool.labels).sum(0) / pool.labels.sum(0).clamp(min=1)
        checked = F.normalize(answers.sum(0) * pool.labelled_classes, p=1, dim=0) @ recalls
        weight = pool.labelled.sum() / (pool.labelled.sum() + known.options.label_weight)
        bound = float(weight * checked + (1 - weight) * self._accuracy_without_labels())
        return bound + self.trust**3 * (1 - bound)

    def _accuracy_without_labels(self) -> float:
        """At most the source's confidence, and at most how often self-training agrees with it."""
        known = self.known
        if known.has_new_class and not known.contested:
            return 1
        source = self.aligned.head.logits.masked_fill(~known.possible, EXCLUDED)
        agreed = hard(known.beliefs(self.corrected.logits)) * hard(self.clusters.beliefs)
        lesser = source.softmax(1).amax(1).mean().minimum(agreed.sum(1).mean())
        return float(lesser) * (1 - SHARED_ERRORS * known.novelty)

    def reason(self) -> str:
        novelty = self.known.novelty
        shifted = f"On a scale to 1, the images differ from the source's by {novelty:.2f}."
        if self.known.shift is None:
            shifted = "The package does not show how far the images differ from the source's."
        clean = f"Their clusters are {max(self.cleanness, 0):.2f} clean, out of 1"
        return f"{shifted} {clean}, and self-training counts {self.trust:.0%}."
