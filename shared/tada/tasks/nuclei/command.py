"""What ``tada-client predict`` does with a model of nuclei."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from tada.data import DataSettings
from tada.runtime.console import console
from tada.runtime.errors import TadaError
from tada.scores.destination import check_free, list_unreadable, table_for
from tada.tasks.nuclei.outputs import Files
from tada.tasks.nuclei.predicting import plan_files, predict_nuclei, read_inputs
from tada.tasks.nuclei.tables import write_counts

if TYPE_CHECKING:
    from tada.tasks.nuclei.model import NucleiModel


def find_nuclei(
    model: "NucleiModel",
    settings: DataSettings,
    out: Path,
    inputs: Iterable[Path],
    *,
    counts_only: bool,
) -> None:
    """Write the counts to the table, and masks, outlines and pictures to a folder beside it.

    Args:
        inputs: Files that must not be written over.
    """
    table = table_for(out)
    folder = table.with_name(f"{table.stem}-nuclei")
    samples = read_inputs(settings, model.preprocessing.scale)
    files = None if counts_only else plan_files(samples, folder)
    if out != table:
        if not files or len(files) > 1 or out.suffix.lower() == ".png":
            raise TadaError(
                f"--out {out}: give a .csv file. Outlines and pictures then go to {folder}, unless "
                "--counts-only is given. A .geojson file can take those of one image or slide."
            )
        files[0] = files[0]._replace(outlines=out)
    check_free([out, table, table.with_name(f"{table.stem}-patients.csv")], inputs)

    findings, unreadable = predict_nuclei(model, samples, settings, files)
    links = {
        kind: [
            os.path.relpath(getattr(own, kind), table.parent) if seen else ""
            for own, seen in zip(files, findings.seen, strict=True)
        ]
        for kind in Files._fields
        if files
    }
    written = write_counts(table, samples, findings, unreadable, links)
    list_unreadable(unreadable)
    for name, count in zip(findings.classes, findings.counts.sum(axis=0), strict=True):
        console.print(f"{count:>9,}  {name}")
    console.print(f"{findings.counts.sum():>9,}  in all")
    for path in dict.fromkeys([*written, out, *([folder] if files else [])]):
        console.print(f"Wrote {path}")
