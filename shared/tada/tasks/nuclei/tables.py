"""Counts of nuclei as tables: for each image and for each patient."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from tada.data.sample import Sample
from tada.data.tables.spreadsheet import write_csv
from tada.tasks.nuclei.findings import Findings


def write_counts(
    path: Path,
    samples: Sequence[Sample],
    findings: Findings,
    unreadable: Mapping[int, str],
    further: Mapping[str, Sequence[str]] = {},
) -> list[Path]:
    """Write a row for each sample, and ``NAME-patients.csv`` where patients are known.

    An image's ``label`` is its commonest class, and ``uncertainty`` is one minus ``confidence``.

    Args:
        unreadable: The cause, by position among the samples.
        further: Columns to add.

    Returns:
        The files written.
    """
    counted = ["nuclei", *(f"n_{name}" for name in findings.classes)]

    def rows() -> Iterator[list[object]]:
        for row, sample in enumerate(samples):
            counts, confidence = findings.counts[row].tolist(), findings.confidence[row]
            verdict = ["", "", ""]
            if any(counts):
                label = findings.classes[counts.index(max(counts))]
                verdict = [label, f"{confidence:.6f}", f"{1 - confidence:.6f}"]
            seen = findings.seen[row]
            yield [
                sample.name,
                *verdict,
                sample.patient if sample.patient_known else "",
                sample.split,
                "" if seen else unreadable.get(row, sample.problem or "unreadable"),
                *([sum(counts), *counts] if seen else [""] * len(counted)),
                *(column[row] for column in further.values()),
            ]

    start = ["path", "label", "confidence", "uncertainty", "patient", "split", "problem"]
    write_csv(path, [*start, *counted, *further], rows())

    patients, table = defaultdict(list), path.with_name(f"{path.stem}-patients.csv")
    for row, sample in enumerate(samples):
        if sample.patient_known and findings.seen[row]:
            patients[sample.patient].append(row)
    if not patients:
        table.unlink(missing_ok=True)
        return [path]
    sums = ((name, len(own), findings.counts[own].sum(axis=0)) for name, own in patients.items())
    totals = ([name, images, counts.sum(), *counts] for name, images, counts in sums)
    write_csv(table, ["patient", "images", *counted], totals)
    return [path, table]
