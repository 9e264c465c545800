"""One sitting at the labelling page: what each of its queues shows next."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np

from tada.adaptation.task import task_for
from tada.data import Sample, read_samples
from tada.data.taxonomy import class_key, text_key
from tada.runtime.errors import TadaError
from tada.scores.predictions import Predictions
from tada_client.config import SiteConfig
from tada_client.labelling import audit
from tada_client.labelling.references import References
from tada_client.labelling.requests import Change, Show, Unknown
from tada_client.labelling.selection import Rows, Selector
from tada_client.labelling.showing import Showing
from tada_client.labelling.store import Store
from tada_client.site.folder import Site
from tada_client.site.models import current_classifier

LABELS_PER_PAGE = 24


class Session:
    """Shows the site's training images, and saves each answer to ``labels.csv`` before the next.

    The file is read again at every step, so that a sitting sees what others have saved.

    Args:
        samples: With the table's labels only; ``features`` and ``predictions`` are of these.
        known: The package's classes.
        tested: Whether the site has test labels of its own, and so needs no audit.
    """

    def __init__(
        self,
        folder: Path,
        config: SiteConfig,
        samples: Sequence[Sample],
        features: Rows,
        predictions: Predictions,
        known: Sequence[str],
        *,
        tested: bool = False,
    ) -> None:
        self._name, self._tested = config.name, tested
        self._samples, self._features, self._predictions = samples, features, predictions
        self._store = Store(folder, config, samples, known, predictions.classes)
        self._showing = Showing(folder)
        self._patients = [class_key(sample.patient) for sample in samples]
        self._guesses, confidence = predictions.labels, predictions.confidence
        self._readable = np.flatnonzero(np.isfinite(confidence))
        flagged = self._readable[predictions.review[self._readable]]
        self._flagged: list[int] = flagged[confidence[flagged].argsort(kind="stable")].tolist()
        self._skipped: set[int] = set()
        self._changed: dict[int, tuple[str, str]] = {}
        self._follow_audit()
        self._references = References(features, self._readable)

    @classmethod
    def at(cls, site: Site) -> "Session":
        """A sitting on the site's training images, as its current model sees them."""
        limit = "The labelling page labels whole images"
        instead = "Outline some in QuPath, and name its GeoJSON in the table's `instances` column."
        model = current_classifier(site.folder, site.config.device, limit, instead)
        if not task_for(task := model.package.info.task).one_label:
            raise TadaError(
                f"The labelling page gives each image one class, and this site's task is {task}. "
                f"Add labels in {site.config.data}."
            )
        known, scale = model.package.taxonomy.known, model.preprocessing.scale
        every = read_samples(site.config, known=known, scale=scale, site=site.folder, edited=False)
        if not (samples := [sample for sample in every if sample.split == "train"]):
            raise TadaError(f"{site.config.data} has no training image.")
        features, predictions = model.examine(samples, site.config.cache)
        tested = any(sample.is_scored for sample in every)
        return cls(site.folder, site.config, samples, features, predictions, known, tested=tested)

    @property
    def saved(self) -> int:
        """The number of images that this sitting has left with another label than they had."""
        return sum(first != last for first, last in self._changed.values())

    def sample(self, image: int) -> Sample:
        if not 0 <= image < len(self._samples):
            raise TadaError(f"There is no image {image}.")
        return self._samples[image]

    def change(self, changes: Sequence[Change], *, unknown: Unknown = "ask") -> list[Change]:
        """Label images, and return the changes with each class as it is spelt."""
        for change in changes:
            self.sample(change.image)
        made = self._store.change(changes, unknown=unknown) if changes else []
        for change in made:
            first, _ = self._changed.get(change.image, (change.was, ""))
            self._changed[change.image] = first, change.label
        return made

    def settle(self, typed: str, meant: str) -> None:
        self._store.settle(typed, meant)

    def skip(self, images: Sequence[int], again: Sequence[int] | Literal["all"] = ()) -> None:
        """Leave ``images`` out of this sitting's queues, and take ``again`` back into them."""
        self._skipped.update(image for image in images if self.sample(image))
        self._skipped -= set(self._skipped if again == "all" else again)

    def draw_audit(self, size: int, seed: int | None = None) -> None:
        if self._tested:
            raise TadaError("This site has test labels of its own, so it needs no audit sample.")
        self._store.refresh()
        self._store.begin_audit(audit.draw(self._to_audit(), size, np.random.default_rng(seed)))

    def view(self, show: Show, tab: str = "0") -> dict[str, Any]:
        """All that a browser tab shows. It gets another tab's images only if no others are left."""
        store = self._store
        store.refresh()
        if store.audit != self._audit:
            self._follow_audit()
        training = {i: label for i, label in store.labels.items() if i not in self._set_aside}
        skipped = self._skipped - store.labels.keys()
        closed = store.labels.keys() | skipped
        queues = {
            "groups": self._selector.groups(training, skipped),
            "review": [[i] for i in self._flagged if i not in closed and i not in self._set_aside],
            "audit": [[image] for image in store.audit if image not in closed],
        }
        taken = self._showing.elsewhere(tab) - closed
        if show.queue == "suggested" and not show.images:
            best = (self._selector.best(training, skipped | also) for also in (taken, set()))
            images = next(([image] for image in best if image is not None), [])
        else:
            waiting = queues.get(show.queue) or [[]]
            images = show.images or next(filter(taken.isdisjoint, waiting), waiting[0])
        self._showing.note(tab, images)
        described = list(map(self._describe, images))
        blind = not self._set_aside.isdisjoint(images)
        counts, examples = Counter(training.values()), self._references.examples(training)
        return {
            "site": self._name,
            "saved": store.saved,
            "unlabelled": len(self._samples) - len(store.labels.keys() | self._set_aside),
            "skipped": len(skipped),
            "waiting": {name: len(queue) for name, queue in queues.items()},
            "labelled": len(store.labels),
            "classes": [
                {
                    "name": name,
                    "place": place,
                    "labelled": counts[name],
                    "examples": list(map(self._describe, examples.get(name, ()))),
                }
                for place, name in enumerate(store.keys)
                if name
            ],
            "slips": list(store.slips.items()),
            "images": described,
            "nearest": [
                self._describe(image)
                for image in ([] if blind else self._references.nearest(images, training))
            ],
            "found": self._search(show) if show.queue == "labelled" and not images else None,
            "audit": self._describe_audit() if show.queue == "audit" else None,
        }

    def _follow_audit(self) -> None:
        self._audit = self._store.audit
        audited = {self._patients[image] for image in self._audit}
        self._set_aside = {i for i, patient in enumerate(self._patients) if patient in audited}
        labelled = self._store.labels
        self._selector = Selector(self._features, self._predictions, labelled, self._set_aside)

    def _to_audit(self) -> dict[int, str]:
        labels = self._store.labels
        return {i: self._patients[i] for i in self._readable.tolist() if i not in labels}

    def _describe_audit(self) -> dict[str, Any]:
        if not self._audit:
            patients = len(set(self._to_audit().values()))
            most = audit.most_patients(patients)
            return {"drawn": 0, "tested": self._tested, "patients": patients, "most": most}
        labels = self._store.labels.keys()
        return {
            "drawn": len(self._audit),
            "answered": len(labels & self._audit),
            "patients": len({self._patients[image] for image in self._audit}),
            "unused": len(labels & self._set_aside.difference(self._audit)),
        }

    def _search(self, show: Show) -> dict[str, Any]:
        words = text_key(show.search).split()

        def fits(image: int, label: str) -> bool:
            sample, guess = self._samples[image], self._guesses[image] or label
            text = text_key(f"{sample.name} {sample.patient} {label}") if words else ""
            return (
                show.only in ("", label)
                and all(word in text for word in words)
                and not (show.disputed and (guess == label or image in self._set_aside))
            )

        found = [image for image, label in self._store.labels.items() if fits(image, label)]
        pages = max(1, -(-len(found) // LABELS_PER_PAGE))
        page = min(show.page, pages - 1)
        images = found[page * LABELS_PER_PAGE :][:LABELS_PER_PAGE]
        described = list(map(self._describe, images))
        return {"count": len(found), "page": page, "pages": pages, "images": described}

    def _describe(self, image: int) -> dict[str, Any]:
        """Nothing of the model's is told of an image that is set aside to judge the model."""
        sample, model = self.sample(image), self._predictions
        told = image not in self._set_aside and bool(self._guesses[image])
        guess = zip(model.classes, model.probabilities[image].tolist(), strict=True)
        flag = "unlike any known image" if model.unfamiliar[image] else "the model is unsure"
        return {
            "id": image,
            "name": sample.name,
            "patient": sample.patient if sample.patient_known else None,
            "label": self._store.labels.get(image, ""),
            "removable": not sample.label,
            "set_aside": image in self._set_aside,
            "flag": flag if told and model.review[image] else None,
            "guess": [(name, round(p, 2)) for name, p in guess if told and p >= 0.005],
        }
