"""What a site changes about its data, kept beside the user's table and never in it."""

import hashlib
from collections.abc import Callable, Mapping
from pathlib import Path

from tada.data.settings import DataSettings
from tada.data.tables.rows import read_table
from tada.data.tables.spreadsheet import write_csv
from tada.data.taxonomy import class_key, text_key
from tada.runtime.files import Format

LABELS = "labels.csv"
FORGOTTEN = "forgotten.json"
_FORGOTTEN = Format("forgotten patients", 1)


def read_labels(site: Path) -> dict[str, str]:
    """The labels given on the labelling page, by sample name."""
    if not (site / LABELS).exists():
        return {}
    rows = read_table(DataSettings(data=site / LABELS))
    return {row.name: row.label for row in rows if row.label}


def write_labels(site: Path, labels: Mapping[str, str]) -> None:
    write_csv(site / LABELS, ("path", "label"), labels.items())


def forget_patient(site: Path, patient: str) -> None:
    """Leave ``patient`` out of the site's data from now on. Only a hash of the id is kept."""
    hashes = _hashes(site) | {_hash(class_key(patient))}
    _FORGOTTEN.write_json(site / FORGOTTEN, {"patients": sorted(hashes)}, private=True)


def forgotten(site: Path | None) -> Callable[[str], bool]:
    """The test of whether the site has forgotten a patient."""
    hashes = _hashes(site) if site else set()
    keys = (class_key, text_key)  # version 1 files may hold the hash of 007, and not of 7
    return lambda patient: bool(hashes) and any(_hash(key(patient)) in hashes for key in keys)


def _hashes(site: Path) -> set[str]:
    path = site / FORGOTTEN
    return set(_FORGOTTEN.read_json(path)["patients"]) if path.exists() else set()


def _hash(key: str) -> str:
    return hashlib.sha256(key.encode(errors="backslashreplace")).hexdigest()
