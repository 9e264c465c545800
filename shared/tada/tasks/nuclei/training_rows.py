"""One pass of the source's network over a site's training images, for all that the heads learn."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
from torch import Tensor

from tada.data.masks.instances import Nuclei
from tada.data.sample import Sample, UnreadableImage
from tada.recipe import Recipe
from tada.runtime.console import tracked
from tada.tasks.nuclei import stain
from tada.tasks.nuclei.features import PIXELS, FeatureMaps, random_places
from tada.tasks.nuclei.fields import load_field, load_pixels
from tada.tasks.nuclei.model import FrozenNetwork
from tada.tasks.nuclei.views import pieces

MOST_NUCLEI, MOST_PIXELS = 8192, 1024 * 256**2
"""The limit on nuclei with a class, and on those without; and on the pixels of unannotated images
that are searched for the latter."""

KEPT_PIXELS = 4
"""Of each nucleus, for the gradient steps."""

GROUND_PIXELS = 64
"""From anywhere in each piece of an image, for the foreground head."""

LEAST_PER_CLASS = 32
"""Annotated images are read, however many there were, until each class has so many nuclei."""

NUCLEUS, BACKGROUND = "nucleus", "background"


@dataclass
class Rows:
    """What a head learns from: nuclei, or single pixels.

    Attributes:
        means: Chunks of ``(rows, width)``, standardised.
        pixels: Chunks of ``(rows, pixels, width)``, likewise.
        samples: The image that each row is from.
    """

    means: list[Tensor] = field(default_factory=list)
    pixels: list[Tensor] = field(default_factory=list)
    labels: list[str | None] = field(default_factory=list)
    samples: list[Sample] = field(default_factory=list)

    def add(self, features: Tensor, labels: Sequence[str | None], samples: list[Sample]) -> None:
        self.means.append(features.mean(1))
        self.pixels.append(features[:, :: PIXELS // KEPT_PIXELS].clone())
        self.labels += labels
        self.samples += samples


class TrainingRows:
    """The nuclei and pixels of some training images.

    Annotated nuclei keep their outlines. Elsewhere the source's model finds them.

    Attributes:
        stain: The factors on haematoxylin and eosin with which the network saw the images.
    """

    def __init__(self, network: FrozenNetwork, samples: Sequence[Sample], recipe: Recipe) -> None:
        self.nuclei, self.ground = Rows(), Rows()
        self.unreadable: dict[Sample, str] = {}
        self._network, self._rng = network, np.random.default_rng(recipe.seed)
        self._weights = network.source_weights(network.package.taxonomy.leaves, recipe)
        self._counts: Counter[str | None] = Counter()
        self._searched, self.stain = 0, stain.UNCHANGED
        if recipe.task_options.match_stain:
            own = stain.strengths(self._some_images(samples), self._rng)
            self.stain = stain.factors(own, network.package.part("stain").get("strengths"))
        for sample in tracked("Finding nuclei", self._rarest_first(samples)):
            if self._has_room(sample):
                self._read(sample)

    def _some_images(self, samples: Sequence[Sample]) -> Iterator[np.ndarray]:
        for row in self._rng.permutation(len(samples))[: stain.MEASURED_IMAGES]:
            with suppress(UnreadableImage):  # It is listed when its nuclei are sought.
                yield load_pixels(samples[row], self._network.package.preprocessing.scale)

    def _rarest_first(self, samples: Sequence[Sample]) -> list[Sample]:
        """At random, but for the images of rare classes, which a large site must not pass over."""
        images = Counter(label for sample in samples for label in sample.labels)
        shuffled = [samples[row] for row in self._rng.permutation(len(samples))]
        return sorted(
            shuffled, key=lambda s: min(map(images.__getitem__, s.labels), default=np.inf)
        )

    def _has_room(self, sample: Sample) -> bool:
        if any(self._counts[label] < LEAST_PER_CLASS for label in sample.labels):
            return True
        if sample.labels:
            return self._counts.total() - self._counts[None] < MOST_NUCLEI
        return self._counts[None] < MOST_NUCLEI and self._searched < MOST_PIXELS

    def _read(self, sample: Sample) -> None:
        try:
            pixels, nuclei = load_field(sample, self._network.package.preprocessing.scale)
        except UnreadableImage as error:
            self.unreadable[sample] = error.cause
            return
        nothing = np.zeros(pixels.shape[:2], np.int32)
        for given, annotated in pieces(pixels, nuclei or Nuclei.of(nothing, (), nothing > 0)):
            piece = stain.scaled(given, self.stain)
            if annotated.known.any() or self._counts[None] < MOST_NUCLEI:
                self._examine(sample, piece, annotated)
        self._searched += nothing.size * (not sample.labels)

    def _examine(self, sample: Sample, pixels: np.ndarray, annotated: Nuclei) -> None:
        view = FeatureMaps(self._network.body, pixels)
        self._counts.update(annotated.labels)
        self._add(view, annotated, [sample] * annotated.count)
        if not annotated.complete and self._counts[None] < MOST_NUCLEI:
            instances = self._network.outline(view, self._weights)
            found = Nuclei.of(instances, [None] * int(instances.max()))
            found = found.only(4 * found.sums(annotated.known) < found.areas)
            self._add(view, found, [sample] * found.count)
            self._counts[None] += found.count

        places = random_places(np.ones_like(annotated.known), GROUND_PIXELS, self._rng)
        inside, known = annotated.instances[*places.T] > 0, annotated.known[*places.T]
        labels = [
            (BACKGROUND, NUCLEUS)[i] if k else None
            for i, k in zip(inside.tolist(), known, strict=True)
        ]
        features = self._network.foreground.standardise(view.finest_at(places))
        self.ground.add(features[:, None], labels, [sample] * len(labels))

    def _add(self, view: FeatureMaps, nuclei: Nuclei, samples: list[Sample]) -> None:
        features = self._network.types.standardise(view.describe(nuclei.instances))
        self.nuclei.add(features, nuclei.labels, samples)
