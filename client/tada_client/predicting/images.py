"""What ``tada-client predict`` does with a classifier."""

from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path

from tada.adaptation.features import Features
from tada.data import DataSettings
from tada.data.reading import read_to_predict
from tada.runtime.console import console, notices
from tada.scores.destination import Destination, list_unreadable
from tada.scores.operating_point import OperatingPoint
from tada.scores.predictions import Predictions
from tada.tasks.classification.inference import predict_samples
from tada.tasks.classification.model import Classifier
from tada_client.config import SiteConfig
from tada_client.predicting.thresholds import Targets
from tada_client.site.drift import drift_of


def classify(
    model: Classifier,
    settings: DataSettings,
    out: Path,
    inputs: Iterable[Path],
    *,
    config: SiteConfig,
    folder: Path,
    targets: Targets,
) -> None:
    """Write the tables, and for slides the maps.

    Args:
        inputs: Files that must not be written over.
        config, folder: The site's.
    """
    samples = read_to_predict(settings, model.preprocessing.scale)
    destination = Destination.plan(out, samples, inputs)
    chosen = targets.thresholds(model, config, folder)

    features = Features(model.network, model.weights, samples, cache=None)
    predictions, unreadable = predict_samples(model, samples, features)
    table, point = destination.table, chosen.point
    written = model.write_tables(table, samples, predictions, unreadable, point, chosen.sets)
    if destination.maps:
        from tada.scores.slide_map import write_maps

        written += write_maps(destination.maps, samples, predictions, chosen.positive)
    _summarise(predictions, unreadable, point)
    for path in written:
        console.print(f"Wrote {path}")
    if (drift := drift_of(folder, features, samples)) and drift.found:
        notices.print(
            f"Warning: this batch has drifted from the site's images (shift {drift.shift:.2f}, "
            f"limit {drift.limit:.2f}): another scanner, stain or mix of cases? The model's scores "
            "and error rates may not hold. Label some, and run `tada-client evaluate` on them."
        )


def _summarise(
    predictions: Predictions, unreadable: Mapping[int, str], point: OperatingPoint | None
) -> None:
    list_unreadable(unreadable)
    counts = Counter(predictions.labels)
    for label, count in counts.most_common():
        console.print(f"{count:>9,}  {label or '(unreadable)'}")
    positives = f", {point.positives(predictions).sum():,} positive" if point else ""
    console.print(
        f"{counts.total():>9,}  in all; {predictions.review.sum():,} to review{positives}"
    )
