"""A site whose rows are nuclei, and the gradient steps on its two heads."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from tada.adaptation.head import Head
from tada.adaptation.objective import Objective
from tada.adaptation.pool import Pool
from tada.adaptation.site import Site
from tada.adaptation.steps import take_steps
from tada.adaptation.weights import Weights, adapt
from tada.recipe import Recipe
from tada.tasks.nuclei.batches import pixel_batches
from tada.tasks.nuclei.fitting import fit_annotations
from tada.tasks.nuclei.hierarchy import HEAD, foreground_part, type_logits
from tada.tasks.nuclei.source_weights import FOREGROUND


class TypeHead(Head):
    """The two-level head of :mod:`tada.tasks.nuclei.hierarchy`."""

    def logits(self, weights: Weights, adapted: Tensor, possible: Tensor) -> Tensor:
        return type_logits(self.roles, weights, adapted, possible)

    def fit(self, pool: Pool, weights: Weights) -> Weights:
        return fit_annotations(pool, self.roles, weights)


@dataclass(frozen=True, eq=False, kw_only=True)
class NucleiSite(Site):
    """A row's features are the mean over its nucleus.

    Attributes:
        pixels: ``(nuclei, pixels, width)``, the features of some pixels of each.
        ground: For the foreground head: pixels from anywhere, as background or nucleus.
    """

    pixels: Tensor
    ground: Site

    @property
    def present(self) -> Tensor:
        return self.seen | self.pool.labelled_classes

    def foreground_logits(self, weights: Weights) -> Tensor:
        return self.ground.logits(foreground_part(weights), self.ground.seen)

    def descend(
        self,
        weights: Weights,
        possible: Tensor,
        recipe: Recipe,
        round: int,
        *,
        labels_only: bool = False,
    ) -> Weights:
        """Gradient steps on both heads and their adapters. A sample is a pixel."""
        pool, ground = self.pool, self.ground
        logits, inside = self.logits(weights, possible), self.foreground_logits(weights)
        pixel_logits = self.head.logits(
            weights, adapt(weights, self.pixels.flatten(0, 1)), possible
        )
        pixel_logits = pixel_logits.unflatten(0, self.pixels.shape[:2])
        # The source's posterior has no rows for new classes, so it is then fitted here.
        posterior = None if self.roles.new.any() else self.source.posterior
        head = torch.cat([weights["parent/weight"], weights["class/weight"][self.roles.new]])
        posterior = posterior or pool.geometry.posterior(logits, head)
        outer = ground.source.posterior or ground.pool.geometry.posterior(
            inside, weights[f"{FOREGROUND}class/weight"]
        )
        of_types, of_ground = (Objective(site.source, site.head, recipe) for site in (self, ground))

        def terms(now: Weights, generator: torch.Generator) -> Iterator[dict[str, Tensor]]:
            draw = partial(
                pixel_batches, recipe=recipe, generator=generator, labels_only=labels_only
            )
            types = draw(pool, self.pixels, logits, pixel_logits, posterior)
            # Outlines without any known background could only teach the foreground to grow.
            both, each = bool(ground.pool.labelled_classes.all()), ground.pool.features[:, None]
            grounds = draw(ground.pool, each, inside, inside[:, None], outer, supervised=both)
            for batch, other in zip(types, grounds, strict=True):
                found = of_types.terms(now, batch)
                if len(other.features):
                    more = of_ground.terms(foreground_part(now), other)
                    found |= {FOREGROUND + name: term for name, term in more.items()}
                yield found

        heads = () if recipe.training.fixed_head else (*HEAD, f"{FOREGROUND}class/")
        names = [name for name in weights if name.startswith(heads) or "adapter/" in name]
        return take_steps(weights, names, terms, recipe, round, len(logits))
