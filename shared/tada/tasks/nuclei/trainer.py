"""One round at a site: from the shared heads to the site's own."""

from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor

from tada.adaptation.network import Weights, adapt, classify
from tada.adaptation.objective import Objective
from tada.adaptation.roles import Roles
from tada.adaptation.steps import take_steps
from tada.package.file import CAUTIOUS, FOREGROUND
from tada.recipe import Recipe
from tada.tasks.nuclei.batches import pixel_batches, pseudo_labels
from tada.tasks.nuclei.fitting import fit_annotations
from tada.tasks.nuclei.hierarchy import HEAD, type_logits
from tada.tasks.nuclei.model import FrozenNetwork, foreground_part
from tada.tasks.nuclei.pool import PixelPool


class NucleiTrainer:
    """Runs the rounds of a recipe on a site's nuclei and pixels. It keeps nothing between them."""

    def __init__(
        self,
        segmenter: FrozenNetwork,
        pool: PixelPool,
        ground: PixelPool,
        roles: Roles,
        recipe: Recipe,
    ) -> None:
        self.segmenter, self.pool, self.ground = segmenter, pool, ground
        self.roles, self.recipe = roles, recipe
        self._types = Objective(segmenter.types, roles, recipe, partial(type_logits, roles))
        both = torch.eye(2, device=segmenter.device)
        self._foreground = Objective(segmenter.foreground, Roles(both, both[0] < 0), recipe)

    def rehearsal(self, hidden: Tensor) -> "NucleiTrainer":
        """A trainer that does not see the classes of the ``hidden`` nuclei."""
        pool = self.pool.hiding(hidden)
        return NucleiTrainer(self.segmenter, pool, self.ground, self.roles, self.recipe)

    def step(self, weights: Weights, round: int) -> tuple[Weights, Tensor]:
        """Fit the annotations in the first round, and self-train in the others.

        Returns:
            The weights, and the ``(nuclei, classes)`` evidence behind them.
        """
        real = ~self.pool.pasted[:, None]
        if round == 1 or self.has_news(weights):
            return self.introduce(weights), self.pool.rows.labels * real
        return self.self_train(weights, round), pseudo_labels(
            self.pool, self.logits(weights)
        ) * real

    def has_news(self, weights: Weights) -> bool:
        """Whether the site has annotated a class that the weights have not been taught."""
        return bool((self.pool.rows.labelled_classes & ~self.roles.labelled(weights)).any())

    def possible(self, weights: Weights) -> Tensor:
        """The classes that the model may predict here: the taught ones, and the source's."""
        labelled = self.roles.labelled(weights)
        here = self.pool.seen | self.pool.rows.labelled_classes
        possible = (labelled | self.roles.orphans(labelled)) & here
        return possible if possible.any() else here

    def logits(self, weights: Weights, features: Tensor | None = None) -> Tensor:
        """The type head's, for the pool's nuclei unless ``features`` are given."""
        adapted = adapt(weights, self.pool.features if features is None else features)
        return type_logits(self.roles, weights, adapted, self.possible(weights))

    def foreground_logits(self, weights: Weights) -> Tensor:
        head = foreground_part(weights)
        return classify(head, adapt(head, self.ground.features))

    def introduce(self, weights: Weights) -> Weights:
        """Fit the type head to the annotated nuclei. The cautious head changes with it."""
        if not self.pool.rows.named.any():
            return weights
        fitted = fit_annotations(self.pool, self.roles, weights, self.recipe.nuclei.pastes)
        cautious = {
            CAUTIOUS[name]: weights[CAUTIOUS[name]] + fitted[name] - weights[name] for name in HEAD
        }
        return self._marked(fitted | cautious)

    def fine_tune(self, weights: Weights) -> Weights:
        """The baseline: gradient steps on the annotated pixels alone."""
        return self._descend(self._marked(weights), 1, labels_only=True)

    def self_train(self, weights: Weights, round: int) -> Weights:
        """Gradient steps on both heads and their adapters, with all the losses."""
        return self._descend(weights, round, labels_only=False)

    def _marked(self, weights: Weights) -> Weights:
        labelled = self.roles.labelled(weights) | self.pool.rows.labelled_classes
        return weights | {"class/labelled": labelled.float()}

    def _descend(self, weights: Weights, round: int, *, labels_only: bool) -> Weights:
        pool, ground, recipe = self.pool, self.ground, self.recipe
        logits, inside = self.logits(weights), self.foreground_logits(weights)
        pixels = self.logits(weights, pool.pixels.flatten(0, 1)).unflatten(0, pool.pixels.shape[:2])
        # The source's posterior has no rows for new classes, so it is then fitted here.
        posterior = None if self.roles.new.any() else self.segmenter.types.posterior
        head = torch.cat([weights["parent/weight"], weights["class/weight"][self.roles.new]])
        posterior = posterior or pool.rows.geometry.posterior(logits, head)
        outer = self.segmenter.foreground.posterior or ground.rows.geometry.posterior(
            inside, weights[f"{FOREGROUND}class/weight"]
        )

        def terms(now: Weights, generator: torch.Generator) -> Iterator[dict[str, Tensor]]:
            draw = partial(
                pixel_batches, recipe=recipe, generator=generator, labels_only=labels_only
            )
            types = draw(pool, logits, pixels, posterior)
            # Outlines without any known background could only teach the foreground to grow.
            both = bool(ground.rows.labelled_classes.all())
            grounds = draw(ground, inside, inside[:, None], outer, supervised=both)
            for batch, other in zip(types, grounds, strict=True):
                found = self._types.terms(now, batch)
                if len(other.features):
                    more = self._foreground.terms(foreground_part(now), other)
                    found |= {FOREGROUND + name: term for name, term in more.items()}
                yield found

        heads = () if recipe.training.fixed_head else (*HEAD, f"{FOREGROUND}class/")
        names = [name for name in weights if name.startswith(heads) or "adapter/" in name]
        return take_steps(weights, names, terms, recipe, round, len(logits))
