"""Predictions as tables: for each image, each patient and each slide."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from tada.data.sample import Sample
from tada.data.tables.spreadsheet import write_csv
from tada.scores.conformal import PredictionSets
from tada.scores.groups import Level, pool
from tada.scores.operating_point import OperatingPoint
from tada.scores.predictions import Predictions

_VERDICT = ("label", "confidence", "uncertainty", "review", "unfamiliar")
_LEVELS: tuple[Level, ...] = ("patient", "slide")


def write_predictions(
    path: Path,
    samples: Sequence[Sample],
    predictions: Predictions,
    unreadable: Mapping[int, str] | None = None,
    point: OperatingPoint | None = None,
    sets: PredictionSets | None = None,
    more: Mapping[str, Sequence[object]] = {},
) -> None:
    """Write a row for each sample. An unreadable image has no label, and the cause as ``problem``.

    Args:
        unreadable: The cause, by position among the samples.
        point: Adds the column ``positive``.
        sets: Adds the column ``set``.
        more: Further columns.
    """
    causes = unreadable or {}
    columns: dict[str, Sequence[object]] = {
        "patient": [sample.patient if sample.patient_known else "" for sample in samples],
        "split": [sample.split for sample in samples],
        "problem": [
            causes.get(index, "unreadable" if missing else "")
            for index, missing in enumerate(np.isnan(predictions.confidence))
        ],
        **more,
    }
    if point:
        flags = zip(point.positives(predictions), columns["problem"], strict=True)
        columns["positive"] = ["" if problem else _flag(flag) for flag, problem in flags]
    if sets:
        columns["set"] = ["|".join(names) for names in sets.names(predictions)]
    write_table(path, "path", [sample.name for sample in samples], predictions, columns)


def write_groups(
    path: Path,
    samples: Sequence[Sample],
    predictions: Predictions,
    point: OperatingPoint | None = None,
) -> list[Path]:
    """Write ``NAME-patients.csv`` and ``NAME-slides.csv`` beside ``path``, where there are any.

    Returns:
        The files written.
    """
    written = []
    labels = np.array(predictions.labels)
    counted = {f"n_{name}": labels == name for name in predictions.classes}
    if point:
        counted["positives"] = point.positives(predictions)
    for level in _LEVELS:
        groups = pool(samples, predictions, level)
        table = path.with_name(f"{path.stem}-{level}s.csv")
        if not groups.names:
            table.unlink(missing_ok=True)
            continue
        owners = np.full(len(samples), len(groups.names))
        for number, members in enumerate(groups.members):
            owners[members] = number
        counts = {
            name: np.bincount(owners[chosen], minlength=len(groups.names) + 1)[:-1].tolist()
            for name, chosen in counted.items()
        }
        write_table(
            table, level, groups.names, groups.predictions, {"images": groups.sizes, **counts}
        )
        written.append(table)
    return written


def write_table(
    path: Path,
    heading: str,
    names: Sequence[str],
    predictions: Predictions,
    columns: Mapping[str, Sequence[object]],
) -> None:
    """Write a row for each of ``names``: its verdict, the ``columns``, and its probabilities."""

    def rows() -> Iterator[list[object]]:
        verdicts = zip(
            names,
            predictions.labels,
            map(_number, predictions.confidence),
            map(_number, predictions.uncertainty),
            map(_flag, predictions.review),
            map(_flag, predictions.unfamiliar),
            *columns.values(),
            strict=True,
        )
        for verdict, probabilities in zip(verdicts, predictions.probabilities, strict=True):
            yield [*verdict, *map(_number, probabilities.tolist())]

    header = [heading, *_VERDICT, *columns, *(f"p_{name}" for name in predictions.classes)]
    write_csv(path, header, rows())


def _number(value: float) -> str:
    return f"{value:.6f}" if value == value else ""


def _flag(value: bool) -> str:
    return "true" if value else "false"
