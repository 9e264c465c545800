"""One sitting at the labelling page: what to show next, and what each key does."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tada.data import Sample
from tada.data.labels import NO_LABEL, near_miss
from tada.data.limits import MAX_CLASSES, MAX_LABEL_LENGTH
from tada.data.taxonomy import class_key
from tada.runtime.errors import TadaError
from tada.scores.metrics import united
from tada.scores.predictions import Predictions
from tada_client.labelling.selection import Rows, Selector
from tada_client.labelling.store import editing_labels
from tada_client.site.folder import Site
from tada_client.site.models import current_classifier

RECENT = 4


class NearMiss(TadaError):
    """A new class name that is probably a slip for the class ``meant``."""

    def __init__(self, name: str, meant: str) -> None:
        super().__init__(f'"{name}" is not a known class. Did you mean "{meant}"?')
        self.meant = meant


@dataclass(frozen=True)
class _Step:
    """Images that were given ``label``, or were skipped if it is None."""

    images: list[int]
    label: str | None


class Session:
    """Suggests unlabelled images, and saves each answer to ``labels.csv`` before the next.

    Args:
        samples: The site's training images; ``features`` and ``predictions`` are of these.
        declared: Classes to offer besides the model's and those of the labels.
    """

    def __init__(
        self,
        folder: Path,
        name: str,
        samples: Sequence[Sample],
        features: Rows,
        predictions: Predictions,
        declared: Sequence[str] = (),
    ) -> None:
        self._folder, self._name = folder, name
        self._samples, self._predictions = samples, predictions
        self._given = {index: sample.label for index, sample in enumerate(samples) if sample.label}
        self._classes = united([predictions.classes, declared, self._given.values()])
        self._selector = Selector(features, predictions, self._given)
        self._steps: list[_Step] = []

    @classmethod
    def at(cls, site: Site) -> "Session":
        """A sitting on the site's training images, as its current model sees them."""
        limit = "The labelling page labels whole images"
        instead = "Outline some in QuPath, and name its GeoJSON in the table's `instances` column."
        model = current_classifier(site.folder, site.config.device, limit, instead)
        samples = [sample for sample in site.samples(model.package) if sample.split == "train"]
        if all(sample.label for sample in samples):
            raise TadaError(f"{site.config.data} has no unlabelled training image.")
        features, predictions = model.examine(samples, site.config.cache)
        if not any(predictions.labels):
            raise TadaError(f"{site.config.data}: no image can be read. See `tada-client check`.")
        return cls(site.folder, site.name, samples, features, predictions, site.config.classes)

    @property
    def answers(self) -> dict[int, str]:
        """The labels given in this sitting."""
        return {image: step.label for step in self._steps if step.label for image in step.images}

    @property
    def classes(self) -> tuple[str, ...]:
        """In a fixed order, with new ones last, so that no class's key ever changes."""
        return united([self._classes, self.answers.values()])

    def sample(self, image: int) -> Sample:
        if not 0 <= image < len(self._samples):
            raise TadaError(f"There is no image {image}.")
        return self._samples[image]

    def label(self, images: Sequence[int], name: str, *, confirmed: bool = False) -> None:
        """Label the images. A near miss of a class becomes a new one only if ``confirmed``."""
        self._check_open(images)
        label = self._class_named(" ".join(name.split()), confirmed)
        with editing_labels(self._folder) as labels:
            labels.update({self._samples[image].name: label for image in images})
        self._steps.append(_Step(list(images), label))

    def skip(self, images: Sequence[int]) -> None:
        self._check_open(images)
        self._steps.append(_Step(list(images), None))

    def undo(self) -> None:
        """Take back this sitting's last step."""
        if not self._steps:
            raise TadaError("There is nothing to undo.")
        with editing_labels(self._folder) as labels:
            for image in self._steps[-1].images:
                labels.pop(self._samples[image].name, None)
        self._steps.pop()

    def view(self) -> dict[str, Any]:
        """What the page shows."""
        labels = self._given | self.answers
        skipped = self._done() - labels.keys()
        best, groups = self._selector.best(labels, skipped), self._selector.groups(labels, skipped)
        counts = Counter(labels.values())
        return {
            "site": self._name,
            "saved": len(self.answers),
            "unlabelled": len(self._samples) - len(labels),
            "classes": [{"name": name, "labelled": counts[name]} for name in self.classes],
            "suggested": [] if best is None else [self._describe(best)],
            "groups": len(groups),
            "group": [self._describe(image) for group in groups[:1] for image in group],
            "recent": [
                {"image": self._describe(step.images[0]), "text": _caption(step)}
                for step in reversed(self._steps[-RECENT:])
            ],
        }

    def _done(self) -> set[int]:
        return {*self._given, *(image for step in self._steps for image in step.images)}

    def _check_open(self, images: Sequence[int]) -> None:
        if not images:
            raise TadaError("No image is selected.")
        done = self._done()
        for image in images:
            name = self.sample(image).name
            if image in done:
                raise TadaError(f"{name} is already answered, perhaps in another tab. Reload.")

    def _class_named(self, name: str, confirmed: bool) -> str:
        classes = {class_key(known): known for known in self.classes}
        if class_key(name) in classes:
            return classes[class_key(name)]
        if class_key(name) in NO_LABEL:
            raise TadaError(f'"{name}" means no label in a table. Choose another name, or skip.')
        if len(name) > MAX_LABEL_LENGTH or not name.isprintable():
            raise TadaError(f"A class name has at most {MAX_LABEL_LENGTH} printable characters.")
        if len(classes) >= MAX_CLASSES:
            raise TadaError(f"A site can have at most {MAX_CLASSES:,} classes.")
        if not confirmed and (meant := near_miss(name, classes.values())):
            raise NearMiss(name, meant)
        return name

    def _describe(self, image: int) -> dict[str, Any]:
        guess = np.nan_to_num(self._predictions.probabilities[image]).round(3).tolist()
        return {"id": image, "name": self._samples[image].name, "guess": guess}


def _caption(step: _Step) -> str:
    text = step.label or "skipped"
    return text if len(step.images) == 1 else f"{text} ({len(step.images)})"
