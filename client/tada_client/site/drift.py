"""The summary of its own images that a site keeps with each classifier, to notice drift by."""

import heapq
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from tada.adaptation.features import Features
from tada.adaptation.site_model import SiteModel
from tada.adaptation.task import task_for
from tada.data import Sample
from tada.runtime.files import Format, digest_of
from tada.scores.drift import Drift, Reference
from tada.tasks.classification.model import Classifier
from tada_client.site.models import Models

FORMAT = Format("drift reference", 1)

FEWEST_IMAGES, MOST_IMAGES = 20, 500
"""Of the site, and of a batch. More would hardly move the mean."""


def keep_reference(
    site: Path, number: int, model: SiteModel, samples: Sequence[Sample], cache: Path
) -> None:
    """Summarise the site's training images for the model with this number."""
    train = [row for row, sample in enumerate(samples) if sample.split == "train"]
    one_label = task_for(model.package.info.task).one_label
    if len(train) < FEWEST_IMAGES or not (one_label and isinstance(model, Classifier)):
        return
    drawn = [samples[row] for row in _drawn(samples, train)]
    features, patients = _readable(model.examine(drawn, cache)[0].features, drawn)
    if len(features) >= FEWEST_IMAGES and np.ptp(features, axis=0).any():
        found = Reference.of(features, patients)
        fields = {"dimensions": found.dimensions, "patients": found.patients}
        path = _path(site, Models(site).versions()[number - 1].digest)
        FORMAT.write_arrays(path, {"mean": found.mean, "scale": found.scale}, fields)


def drift_of(site: Path, features: Features, samples: Sequence[Sample]) -> Drift | None:
    """A batch under the model in use; None if it is small, or the model has no reference."""
    if len(samples) - len(features.unreadable) < FEWEST_IMAGES:
        return None
    if not (path := _path(site, digest_of(Models(site).current))).exists():
        return None
    arrays, fields = FORMAT.read_arrays(path)
    return Reference(arrays["mean"], arrays["scale"], **fields).drift(*_readable(features, samples))


def _path(site: Path, digest: str) -> Path:
    return site / "models" / "drift" / f"{digest}.safetensors"


def _readable(features: Features, samples: Sequence[Sample]) -> tuple[np.ndarray, list[str]]:
    rows = _drawn(samples, (row for row in range(len(samples)) if row not in features.unreadable))
    return features[rows].cpu().numpy(), [samples[row].patient for row in rows]


def _drawn(samples: Sequence[Sample], rows: Iterable[int]) -> list[int]:
    """A random choice that does not depend on the order of the rows."""
    return heapq.nsmallest(
        MOST_IMAGES, rows, key=lambda r: zlib.crc32(ascii(samples[r].name).encode())
    )
