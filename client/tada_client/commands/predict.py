"""``tada-client predict`` and ``export``."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, cast

import typer

from tada.runtime.console import console
from tada.runtime.errors import TadaError
from tada_client.commands.options import SiteOption

if TYPE_CHECKING:
    from tada.data import DataSettings
    from tada_client.site.config import SiteConfig

app = typer.Typer()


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
        float | None, typer.Option(help="Microns per pixel of slides, whatever they state.")
    ] = None,
    image_mpp: Annotated[
        float | None, typer.Option(help="Nuclei: microns per pixel of images that are no slides.")
    ] = None,
    counts_only: Annotated[
        bool, typer.Option("--counts-only", help="Nuclei: write no masks, outlines or pictures.")
    ] = False,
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
    """Classify images or slides with the site's model, or find their nuclei."""
    from tada.adaptation.task import current_model
    from tada.data.images.depth import recorded_levels
    from tada.data.tables.edits import LABELS
    from tada.runtime.settings import load_settings
    from tada_client.site.config import SiteConfig

    config = load_settings(SiteConfig, site)
    if sensitivity is not None and not (positive and 0 < sensitivity <= 1):
        raise TadaError("--sensitivity takes a share such as 0.95, and needs --positive CLASS.")
    if calibration and sensitivity is None:
        raise TadaError("--calibration needs --sensitivity.")
    scales: dict[str, object] = {"mpp": mpp, "slide_mpp": slide_mpp, "image_mpp": image_mpp}
    scales["pixel_range"] = config.pixel_range or recorded_levels(site.parent)
    given = {key: value for key, value in scales.items() if value is not None}
    settings = _settings(config, data, given, overrides or ())
    other = _settings(config, calibration, given) if calibration else None
    inputs = (data, config.data, site.parent / LABELS, site.parent / "predictions.csv")
    model = current_model(site.parent, config.device)
    from tada.tasks.classification.model import Classifier

    if not isinstance(model, Classifier):
        if positive:
            raise TadaError("--positive and --sensitivity are for classified images, not nuclei.")
        from tada_client.predicting.nuclei import find_nuclei

        return find_nuclei(cast(Any, model), settings, out, inputs, counts_only=counts_only)
    if counts_only or image_mpp:
        raise TadaError("--counts-only and --image-mpp are for nuclei, and this is a classifier.")
    from tada_client.predicting.images import classify

    return classify(
        model,
        settings,
        out,
        inputs,
        config=config,
        folder=site.parent,
        positive=positive or (),
        sensitivity=sensitivity,
        calibration=other,
    )


@app.command()
def export(
    site: SiteOption,
    out: Annotated[Path | None, typer.Option(help="A folder. Default: SITE/export.")] = None,
    onnx: Annotated[bool, typer.Option(help="Write ONNX as well as safetensors.")] = True,
) -> None:
    """Write the site's model as ONNX and safetensors, with its preprocessing and a model card."""
    from tada.runtime.settings import load_settings
    from tada_client.site.config import SiteConfig
    from tada_client.site.models import current_classifier

    config = load_settings(SiteConfig, site)
    instead = "Use it with `tada-client predict` or `tada.load_model`."
    model = current_classifier(site.parent, "cpu", "Only a classifier can be exported", instead)
    from tada_client.predicting.export import export_model

    for path in export_model(model, site.parent, config.name, out or site.parent / "export", onnx):
        console.print(f"Wrote {path}")


def _settings(
    config: "SiteConfig", data: Path, given: Mapping[str, object], overrides: Sequence[str] = ()
) -> "DataSettings":
    """The site's scales and class names hold for any data; its columns only for its own table."""
    from tada.data import DataSettings
    from tada.runtime.settings import validate

    keys = {"mpp", "slide_mpp", "image_mpp", "classes", "synonyms"}
    if data.resolve() == config.data.resolve():
        keys = set(DataSettings.model_fields)
    values = {**config.model_dump(include=keys), "data": data, **given}
    return validate(DataSettings, values, overrides, place="tada-client predict")
