"""What ``tada-client predict`` does with a classifier."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from tada.data import DataSettings, Sample, read_samples
from tada.data.reading import read_to_predict
from tada.data.sample import Tile, UnreadableImage
from tada.data.slides.slide import open_slide
from tada.runtime.console import console, notices
from tada.scores.operating_point import OperatingPoint, score
from tada.scores.predictions import Predictions
from tada.scores.tables import write_groups, write_predictions
from tada.tasks.classification.inference import predict_samples
from tada.tasks.classification.model import Classifier
from tada_client.predicting.destination import Destination, list_unreadable
from tada_client.predicting.sensitivity import assess, calibrate, positive_classes
from tada_client.site.config import SiteConfig


def classify(
    model: Classifier,
    settings: DataSettings,
    out: Path,
    inputs: Iterable[Path],
    *,
    config: SiteConfig,
    folder: Path,
    positive: Sequence[str],
    sensitivity: float | None,
    calibration: DataSettings | None,
) -> None:
    """Write the tables, and for slides the maps.

    Args:
        inputs: Files that must not be written over.
        config, folder: The site's.
    """
    samples = read_to_predict(settings, model.preprocessing.scale)
    destination = Destination.plan(out, samples, inputs)
    classes, point = positive_classes(model, positive) if positive else (), None
    if sensitivity is not None:
        point = _operating_point(model, config, folder, calibration, classes, sensitivity)

    predictions, unreadable = predict_samples(model, samples)
    write_predictions(destination.table, samples, predictions, unreadable, point)
    written = [destination.table, *write_groups(destination.table, samples, predictions, point)]
    written += _write_maps(destination.maps, samples, predictions, classes)
    _summarise(predictions, unreadable, point)
    for path in written:
        console.print(f"Wrote {path}")


def _operating_point(
    model: Classifier,
    config: SiteConfig,
    folder: Path,
    calibration: DataSettings | None,
    classes: tuple[str, ...],
    sensitivity: float,
) -> OperatingPoint:
    known, scale = (*model.package.taxonomy.known, *model.classes), model.preprocessing.scale
    own = read_samples(config, known=known, scale=scale, site=folder)
    chosen_on = read_samples(calibration, known=known, scale=scale) if calibration else own
    point = calibrate(model, chosen_on, classes, sensitivity)
    assess(model, own, point)
    if not calibration:
        notices.print(
            "Warning: the threshold was chosen on images that the model has learned from, so it "
            "will find fewer new cases. Give other labelled images with --calibration."
        )
    return point


def _write_maps(
    maps: Mapping[str, Path],
    samples: Sequence[Sample],
    predictions: Predictions,
    positive: tuple[str, ...],
) -> list[Path]:
    if not maps:
        return []
    from tada_client.predicting.slide_map import write_geojson, write_heat_map

    slides: dict[str, dict[int, Tile]] = defaultdict(dict)
    for index, sample in enumerate(samples):
        if sample.slide and isinstance(sample.part, Tile):
            slides[sample.slide][index] = sample.part
    written = []
    for name, path in maps.items():
        rows, tiles = list(slides[name]), list(slides[name].values())
        these = predictions.rows(rows)
        heat = "Uncertainty", these.uncertainty
        if positive:
            heat = f"Probability of {' or '.join(positive)}", score(these, positive)
        write_geojson(path, tiles, these)
        written.append(path)
        picture = path.with_suffix(".png")
        try:
            write_heat_map(picture, open_slide(samples[rows[0]].path), tiles, these, heat)
            written.append(picture)
        except UnreadableImage as error:
            picture.unlink(missing_ok=True)
            notices.print(f"Warning: {picture} cannot be drawn. {error}")
    return written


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
