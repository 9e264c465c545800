"""The files that ``predict`` writes, chosen so that none of the user's own is lost."""

import os
import re
from collections import Counter
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tada.data import Sample
from tada.runtime.console import notices
from tada.runtime.errors import TadaError

RUN_MAPS = "maps"
"""The folder in which a run leaves maps of a site's slides, as ``STEM`` or ``STEM (2)``."""

_MOST_LISTED = 10
_MAPS = (".geojson", ".json", ".png")
_MARKS = (b",label,confidence,uncertainty,", b'"format": "slide map"', b"Software\0slide map")
_MARKS_OF_NUCLEI = (b"patient,images,nuclei,", b'"format": "outlines of nuclei"')
"""What only a file of ours has near its start."""


@dataclass(frozen=True)
class Destination:
    """Where the results go.

    Attributes:
        maps: For each slide's name, its GeoJSON file. The picture lies beside that, as PNG.
    """

    table: Path
    maps: dict[str, Path]

    @classmethod
    def plan(cls, out: Path, samples: Sequence[Sample], inputs: Iterable[Path]) -> "Destination":
        """Check, before the work is done, that every file can be written and harms nothing."""
        planned = cls(table_for(out), _maps(out, samples) if out.suffix.lower() in _MAPS else {})
        table = planned.table
        files = [table, *(table.with_name(f"{table.stem}-{s}.csv") for s in ("patients", "slides"))]
        files += [
            file for path in planned.maps.values() for file in (path, path.with_suffix(".png"))
        ]
        check_free(files, inputs)
        return planned


def table_for(out: Path) -> Path:
    """The table that ``--out`` names, or that lies beside the map that it names."""
    if out.is_dir() or out.suffix.lower() in (".xlsx", ".xls"):
        raise TadaError(f"--out {out}: give a file that ends in .csv, or .geojson for a slide.")
    return out.with_suffix(".csv") if out.suffix.lower() in _MAPS else out


def check_free(files: Sequence[Path], inputs: Iterable[Path]) -> None:
    """Refuse to write these files of one folder over anything but an earlier prediction."""
    read, folder = {path.resolve() for path in inputs}, files[0].parent
    for path in files:
        if path.resolve() in read:
            raise TadaError(f"{path} is an input or a run's result. Choose another --out.")
        if path.exists() and not _is_ours(path):
            raise TadaError(
                f"{path} exists, and is not an earlier prediction. "
                "Move it away, or choose another --out."
            )
    folder.mkdir(parents=True, exist_ok=True)
    if not os.access(folder, os.W_OK):
        raise TadaError(f"{folder} cannot be written to. Choose another --out.")


def remove_maps(folder: Path, stems: Container[str] | None = None) -> None:
    """Delete a run's maps of these slides, or of all. The user's own files stay."""
    for path in filter(_is_ours, folder.glob("*.geojson")):
        if stems is None or path.stem in stems or re.sub(r" \(\d+\)$", "", path.stem) in stems:
            path.unlink()


def list_unreadable(unreadable: Mapping[int, str]) -> None:
    for cause in list(unreadable.values())[:_MOST_LISTED]:
        notices.print(f"Unreadable: {cause}")
    if len(unreadable) > _MOST_LISTED:
        notices.print(f"... and {len(unreadable) - _MOST_LISTED:,} more; see the problem column.")


def _maps(out: Path, samples: Sequence[Sample]) -> dict[str, Path]:
    stems = {sample.slide: sample.path.stem for sample in samples if sample.slide}
    suffix = ".geojson" if out.suffix.lower() == ".png" else out.suffix
    if not stems:
        causes = (f"{sample.path}: {sample.problem}." for sample in samples if sample.problem)
        raise TadaError(next(causes, f"--out {out}: a map needs a whole slide. Use a .csv file."))
    if len(stems) == 1:
        return dict.fromkeys(stems, out.with_suffix(suffix))
    counts = Counter(stems.values())
    return {
        name: out.with_name(f"{out.stem}-{stem}{f'-{number}' * (counts[stem] > 1)}{suffix}")
        for number, (name, stem) in enumerate(stems.items(), 1)
    }


def _is_ours(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(200)
    return not start or any(mark in start for mark in _MARKS + _MARKS_OF_NUCLEI)
