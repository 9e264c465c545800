"""The public sets of real images: a folder for each, whose index.csv lists its files.

`BENCH_DATA` names the folder that holds them. benchmarks/downloads.py makes it.
"""

import csv
import os
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from tada.data.sample import Split

ROOT = Path(__file__).resolve().parents[1]
DATA = Path(os.environ.get("BENCH_DATA") or ROOT.parent / "shared" / "data").resolve()


@dataclass(frozen=True)
class Record:
    """An image with its true class, and whether the party that holds it knows that class."""

    path: Path
    truth: str
    patient: str = ""
    split: Split = "train"
    labelled: bool = False

    @property
    def unit(self) -> str:
        """What is never divided between parties or splits: the patient, or else the image."""
        return self.patient or self.path.name


def read_csv(path: Path) -> list[dict[str, str]]:
    with path.open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def lacking(*names: str) -> list[str]:
    return [name for name in dict.fromkeys(names) if not (DATA / name / "index.csv").exists()]


def centre(name: str, origin: str) -> list[Record]:
    """A set's images of one origin, in the order of its table."""
    if lacking(name):
        raise SystemExit(f"{DATA} lacks the set {name}. docs/benchmarks.md says how to make it.")
    if found := _by_origin(DATA / name).get(origin):
        return list(found)
    raise SystemExit(f"{DATA / name / 'index.csv'} has no row whose origin is {origin}.")


@cache
def _by_origin(folder: Path) -> dict[str, list[Record]]:
    found: dict[str, list[Record]] = {}
    for row in read_csv(folder / "index.csv"):
        record = Record(folder / row["path"], row["label"], row["patient"])
        found.setdefault(row["origin"], []).append(record)
    return found
