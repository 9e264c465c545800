"""What ``tada-client predict`` does with a model of findings."""

from collections.abc import Iterable
from pathlib import Path

from tada.data.reading import read_to_predict
from tada.data.settings import DataSettings
from tada.runtime.console import console
from tada.runtime.errors import TadaError
from tada.scores.destination import check_free, list_unreadable, table_for
from tada.tasks.classification.inference import predict_samples
from tada.tasks.multilabel.model import FindingsModel
from tada.tasks.multilabel.predictions import Findings


def predict_findings(
    model: FindingsModel, settings: DataSettings, out: Path, inputs: Iterable[Path]
) -> None:
    if table_for(out) != out:
        raise TadaError(f"--out {out}: findings have no map. Give a file that ends in .csv.")
    samples = read_to_predict(settings, model.preprocessing.scale)
    check_free([out], inputs)
    found, unreadable = predict_samples(model, samples)
    assert isinstance(found, Findings)
    model.write_tables(out, samples, found, unreadable)
    list_unreadable(unreadable)
    counts = found.called.sum(axis=0)
    for name, count, threshold in zip(found.classes, counts, found.thresholds, strict=True):
        console.print(f"{count:>9,}  {name} (from a probability of {threshold:.2f})")
    console.print(f"{len(samples):>9,}  images in all; {found.review.sum():,} to review")
    console.print(f"Wrote {out}")
