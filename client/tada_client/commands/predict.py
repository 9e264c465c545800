"""``tada-client predict`` and ``export``."""

from pathlib import Path
from typing import Annotated

import typer

from tada.runtime.console import console
from tada.runtime.errors import TadaError
from tada_client.commands.options import SiteOption, site_config

PositiveOption = Annotated[
    list[str] | None, typer.Option(help="The class to find, and to draw in a heat map.")
]
SensitivityOption = Annotated[
    float | None, typer.Option(help="Flag images so as to find this share of --positive.")
]
ErrorOption = Annotated[
    float | None, typer.Option(help="Give sets of classes that miss the true one this often.")
]
CalibrationOption = Annotated[
    Path | None, typer.Option(help="Other labelled images, for --sensitivity and --error.")
]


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
    positive: PositiveOption = None,
    sensitivity: SensitivityOption = None,
    error: ErrorOption = None,
    calibration: CalibrationOption = None,
    overrides: Annotated[
        list[str] | None, typer.Option("--set", help="How to read INPUT, such as columns.path=ID.")
    ] = None,
) -> None:
    """Classify images or slides with the site's model, or find their nuclei."""
    from tada.adaptation.task import current_model, task_for
    from tada.data.tables.edits import LABELS
    from tada_client.site.other_data import settings_for

    config = site_config(site)
    scales = {"mpp": mpp, "slide_mpp": slide_mpp, "image_mpp": image_mpp}
    settings = settings_for(config, site.parent, data, scales, overrides or ())
    other = settings_for(config, site.parent, calibration, scales) if calibration else None
    from tada_client.predicting.thresholds import Targets

    targets = Targets(positive or (), sensitivity, error, other)
    inputs = [data, config.data, site.parent / LABELS, site.parent / "predictions.csv"]
    inputs += [calibration] if calibration else []
    model = current_model(site.parent, config.device)
    from tada.tasks.classification.model import Classifier

    task = task_for(name := model.package.info.task)
    if (counts_only or image_mpp) and not task.masks:
        raise TadaError("--counts-only and --image-mpp are for nuclei, and this is a classifier.")
    if not (task.one_label and isinstance(model, Classifier)):
        if positive or error:
            raise TadaError(f"--positive and --error are for classified images, not {name}.")
        return task.predict_files(model, settings, out, inputs, counts_only)
    from tada_client.predicting.images import classify

    return classify(
        model, settings, out, inputs, config=config, folder=site.parent, targets=targets
    )


def export(
    site: SiteOption,
    out: Annotated[Path | None, typer.Option(help="A folder. Default: SITE/export.")] = None,
    onnx: Annotated[bool, typer.Option(help="Write ONNX as well as safetensors.")] = True,
    unfamiliar: Annotated[
        bool,
        typer.Option("--unfamiliar", help="Give the ONNX model that flag as a second output."),
    ] = False,
) -> None:
    """Write the site's model as ONNX and safetensors, with its preprocessing and a model card."""
    from tada_client.site.models import current_classifier

    if unfamiliar and not onnx:
        raise TadaError("--unfamiliar changes only the ONNX model. Leave out --no-onnx.")
    config = site_config(site)
    instead = "Use it with `tada-client predict` or `tada.load_model`."
    model = current_classifier(site.parent, "cpu", "Only a classifier can be exported", instead)
    from tada_client.predicting.export import export_model

    out = out or site.parent / "export"
    for path in export_model(model, site.parent, config.name, out, onnx, unfamiliar):
        console.print(f"Wrote {path}")
