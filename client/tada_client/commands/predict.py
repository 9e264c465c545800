"""``tada-client predict`` and ``export``."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tada.console import console, notices
from tada.data import DataSettings, Sample, read_samples
from tada.data.edits import LABELS
from tada.data.reading import read_to_predict
from tada.data.results import write_groups, write_predictions
from tada.data.sample import Tile
from tada.data.slide import open_slide
from tada.errors import TadaError
from tada.inference import current_model, predict_samples
from tada.operating_point import OperatingPoint, score
from tada.predictions import Predictions
from tada.settings import load_settings, validate
from tada_client.config import SiteConfig
from tada_client.destination import Destination

if TYPE_CHECKING:
    from tada.site_model import SiteModel

app = typer.Typer()

SiteOption = Annotated[Path, typer.Option(help="The site's config.yaml.")]

_MOST_LISTED = 10


@app.command()
def predict(
    data: Annotated[
        Path, typer.Argument(metavar="INPUT", help="An image, folder, table or slide.")
    ],
    site: SiteOption,
    out: Annotated[Path, typer.Option(help="A .csv; or a .geojson, for a slide's map as well.")],
    mpp: Annotated[
        float | None,
        typer.Option(help="Microns per pixel to tile slides at: that of the source's images."),
    ] = None,
    slide_mpp: Annotated[
        float | None, typer.Option(help="Microns per pixel of a slide that does not state them.")
    ] = None,
    positive: Annotated[
        list[str] | None, typer.Option(help="The class to find, and to draw in a heat map.")
    ] = None,
    sensitivity: Annotated[
        float | None, typer.Option(help="Flag images so as to find this share of --positive.")
    ] = None,
    calibration: Annotated[
        Path | None,
        typer.Option(help="Labelled images to choose the threshold on. Default: the site's."),
    ] = None,
    overrides: Annotated[
        list[str] | None, typer.Option("--set", help="How to read INPUT, such as columns.path=ID.")
    ] = None,
) -> None:
    """Classify images or slides with the site's model."""
    config = load_settings(SiteConfig, site)
    if sensitivity is not None and not (positive and 0 < sensitivity <= 1):
        raise TadaError("--sensitivity takes a share such as 0.95, and needs --positive CLASS.")
    if calibration and sensitivity is None:
        raise TadaError("--calibration needs --sensitivity.")
    given = {key: v for key, v in {"mpp": mpp, "slide_mpp": slide_mpp}.items() if v is not None}
    settings = _settings(config, data, given, overrides or ())
    model = current_model(site.parent, config.device)
    samples = read_to_predict(settings, model.preprocessing.scale)
    kept = (data, config.data, site.parent / LABELS, site.parent / "predictions.csv")
    destination = Destination.plan(out, samples, kept)

    classes: tuple[str, ...] = ()
    point = None
    if positive:
        from tada_client.sensitivity import positive_classes

        classes = positive_classes(model, positive)
    if sensitivity is not None:
        other = _settings(config, calibration, given) if calibration else None
        point = _operating_point(model, config, site.parent, other, classes, sensitivity)

    predictions, unreadable = predict_samples(model, samples)
    write_predictions(destination.table, samples, predictions, unreadable, point)
    written = [destination.table, *write_groups(destination.table, samples, predictions, point)]
    written += _write_maps(destination.maps, samples, predictions, classes)
    _summarise(predictions, unreadable, point)
    for path in written:
        console.print(f"Wrote {path}")


@app.command()
def export(
    site: SiteOption,
    out: Annotated[Path | None, typer.Option(help="A folder. Default: SITE/export.")] = None,
    onnx: Annotated[bool, typer.Option(help="Write ONNX as well as safetensors.")] = True,
) -> None:
    """Write the site's model as ONNX and safetensors, with its preprocessing and a model card."""
    config = load_settings(SiteConfig, site)
    model = current_model(site.parent, "cpu")
    from tada_client.export import export_model

    for path in export_model(model, site.parent, config.name, out or site.parent / "export", onnx):
        console.print(f"Wrote {path}")


def _settings(
    config: SiteConfig, data: Path, given: Mapping[str, float], overrides: Sequence[str] = ()
) -> DataSettings:
    """The site's scales and class names hold for any data; its columns only for its own table."""
    keys = {"mpp", "slide_mpp", "classes", "synonyms"}
    if data.resolve() == config.data.resolve():
        keys = set(DataSettings.model_fields)
    values = {**config.model_dump(include=keys), "data": data, **given}
    return validate(DataSettings, values, overrides, place="tada-client predict")


def _operating_point(
    model: "SiteModel",
    config: SiteConfig,
    folder: Path,
    calibration: DataSettings | None,
    classes: tuple[str, ...],
    sensitivity: float,
) -> OperatingPoint:
    from tada_client.sensitivity import assess, calibrate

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
    from tada_client.slide_map import write_geojson, write_heat_map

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
        picture = path.with_suffix(".png")
        write_heat_map(picture, open_slide(samples[rows[0]].path), tiles, these, heat)
        written += [path, picture]
    return written


def _summarise(
    predictions: Predictions, unreadable: Mapping[int, str], point: OperatingPoint | None
) -> None:
    for cause in list(unreadable.values())[:_MOST_LISTED]:
        notices.print(f"Unreadable: {cause}")
    if len(unreadable) > _MOST_LISTED:
        notices.print(f"... and {len(unreadable) - _MOST_LISTED:,} more; see the problem column.")
    counts = Counter(predictions.labels)
    for label, count in counts.most_common():
        console.print(f"{count:>9,}  {label or '(unreadable)'}")
    positives = f", {point.positives(predictions).sum():,} positive" if point else ""
    console.print(
        f"{counts.total():>9,}  in all; {predictions.review.sum():,} to review{positives}"
    )
