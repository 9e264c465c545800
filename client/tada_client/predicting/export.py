"""The folder that ``tada-client export`` writes."""

import re
from collections.abc import Iterator
from pathlib import Path

from tada.adaptation.task import scoring_for
from tada.federation.connection import RELEASE
from tada.report.results import RESULTS, Results
from tada.runtime.errors import TadaError
from tada.runtime.files import write_whole
from tada.scores.scoring import Scoring
from tada.tasks.classification import export
from tada.tasks.classification.model import Classifier
from tada_client.site.models import Models

CARD, DESCRIPTION = "model-card.md", "model.json"
ONNX, SAFETENSORS = "model.onnx", "model.safetensors"


def export_model(
    model: Classifier, site: Path, name: str, out: Path, onnx: bool, unfamiliar: bool = False
) -> list[Path]:
    """Write the files into the folder ``out``, in place of an earlier export's."""
    files = [out / file for file in (ONNX, SAFETENSORS, DESCRIPTION, CARD)]
    if out.is_file() or out.suffix in (".onnx", ".safetensors"):
        raise TadaError(f"--out {out}: give a folder, since an export is several files.")
    if (out / DESCRIPTION).exists():
        export.FORMAT.read_json(out / DESCRIPTION)
    elif taken := [path for path in files if path.exists()]:
        raise TadaError(
            f"{taken[0]} exists, and is not of an earlier export. Choose another --out."
        )
    difference = None
    if onnx:
        difference = export.write_onnx(model, out / ONNX, unfamiliar=unfamiliar)
    else:
        files.pop(0).unlink(missing_ok=True)
    export.FORMAT.write_json(out / DESCRIPTION, export.describe(model))
    export.write_safetensors(model, out / SAFETENSORS)
    write_whole(out / CARD, "\n".join(_card(model, site, name, difference)) + "\n")
    return files


def _card(model: Classifier, site: Path, name: str, difference: float | None) -> Iterator[str]:
    info, preprocessing, models = model.package.info, model.preprocessing, Models(site)
    yield f"# Image classifier of {_text(name)}\n"
    yield "For research. It is not a medical device, and has not been validated for care.\n"
    yield "## Model\n"
    yield f"- Classes, in the order of the output: {', '.join(map(_text, model.classes))}"
    yield f"- Backbone: {_text(info.backbone)}. Its licence applies to these files."
    yield f"- Source classes: {', '.join(map(_text, info.taxonomy.source))}"
    yield f"- Source package: {model.package.digest}"
    if version := models.in_use():
        yield f"- Model {version.number} of this site, from {version.time[:10]}: {version.origin}"
        yield f"- Labelled training images at this site: {version.labels}"
    yield f"- Kept: {model.decision.chosen}. {_text(model.decision.reason)}"
    yield f"- Exported by TADA {RELEASE}\n"
    yield "## Input and output\n"
    if info.reads_images:
        side = preprocessing.size
        yield f"Resize the whole RGB image to {side} x {side} pixels with Pillow's bicubic filter,"
        yield "divide by 255, subtract the mean and divide by the standard deviation."
    else:
        yield "The input is an image's features, extracted as the source's were."
    yield f"`{DESCRIPTION}` has the figures and the class names.\n"
    if preprocessing.mpp:
        yield f"An image should span {preprocessing.source_size * preprocessing.mpp:g} microns.\n"
    yield f"{model.described()['reading']} A person should review an answer whose"
    yield f"probability is below {model.calibration.review_below:.3f}.\n"
    if difference is not None:
        yield f"On synthetic tiles, ONNX Runtime and TADA differed by at most {difference:.1e}.\n"
    yield "## Test results\n"
    results = RESULTS.read_json(site / "results.json") if (site / "results.json").exists() else {}
    scoring = scoring_for(info.task)
    if version and (results.get("after") or {}).get(scoring.main, -1) == version.macro_f1:
        yield from _scores(results["after"], scoring)
    else:
        yield "The site has no test results for this model.\n"
    yield "## Limits\n"
    yield "- Results hold for this site's images. Another scanner, stain or population can differ."
    yield "- Every image gets an answer, even one that shows something else altogether."
    yield "- The weights derive from patients' images. Sharing them is a disclosure to be approved."


def _scores(after: Results, scoring: Scoring) -> Iterator[str]:
    units = scoring.units[1]
    yield f"On {after[units]:,} test {units} of this site, in percent.\n"
    yield "| Score | Value | 95% interval |\n|---|---|---|"
    for key in (key for key in scoring.titles if after.get(key) is not None):
        interval = " to ".join(map(_percent, after["intervals"].get(key) or ()))
        yield f"| {scoring.titles[key]} | {_percent(after[key])} | {interval} |"
    yield f"\n| Class | {units.title()} | Precision | Sensitivity | F1 |\n|---|---|---|---|---|"
    for name, scores in after["classes"].items():
        figures = " | ".join(_percent(scores[key]) for key in ("precision", "sensitivity", "f1"))
        yield f"| {_text(name)} | {scores[units]} | {figures} |"
    yield ""


def _percent(value: float | None) -> str:
    return "" if value is None else f"{value:.1f}"


def _text(text: str) -> str:
    """A user's text, which stays text in Markdown."""
    marks = r"[\\`*\[\]|~$<>&]|(?<![^\W_])_|_(?![^\W_])"  # inside a word, _ means nothing
    return re.sub(marks, lambda mark: f"&#{ord(mark[0])};", text)
