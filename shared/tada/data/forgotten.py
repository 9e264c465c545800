"""The patients and images that a site has been told to forget. Only hashes are kept."""

import hashlib
import os
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path

from tada.data.sample import Row
from tada.data.taxonomy import class_key, text_key
from tada.runtime.files import Format, digest_of

FORGOTTEN = "forgotten.json"
_FORGOTTEN = Format("forgotten patients", 1)


def forget_patient(site: Path, patient: str, images: Iterable[Row] = ()) -> None:
    """Leave out ``patient``, and ``images`` wherever they are moved to."""
    patients, contents = _hashes(site)
    digest = cache(digest_of)
    for row in images:
        if (size := _size(row)) is not None:
            contents.add((size, _hash(f"{digest(row.path)}#{row.part}")))
    fields = {
        "patients": sorted(patients | {_hash(class_key(patient))}),
        "images": sorted(contents),
    }
    _FORGOTTEN.write_json(site / FORGOTTEN, fields, owner_only=True)


def forgotten_patients(site: Path | None) -> Callable[[str], bool]:
    """The test of whether the site has forgotten a patient."""
    hashes = _hashes(site)[0]
    keys = (class_key, text_key)  # version 1 files may hold the hash of 007, and not of 7
    return lambda patient: bool(hashes) and any(_hash(key(patient)) in hashes for key in keys)


def forgotten_images(site: Path | None) -> Callable[[Row], bool]:
    """The test of whether a row shows a forgotten image. It reads only files of such a size."""
    contents, digest = _hashes(site)[1], cache(digest_of)
    sizes = {size for size, _ in contents}

    def is_forgotten(row: Row) -> bool:
        if not sizes or (size := _size(row)) not in sizes:
            return False
        parts = {None, row.part}  # a forgotten slide takes its tiles with it
        return any((size, _hash(f"{digest(row.path)}#{part}")) in contents for part in parts)

    return is_forgotten


def _hashes(site: Path | None) -> tuple[set[str], set[tuple[int, str]]]:
    """The hashes of the patients' ids, and the size and hash of each of their images."""
    if not (site and (site / FORGOTTEN).exists()):
        return set(), set()
    fields = _FORGOTTEN.read_json(site / FORGOTTEN)
    return set(fields["patients"]), {(size, hash) for size, hash in fields.get("images", ())}


def _size(row: Row) -> int | None:
    """None for a file that is empty or cannot be read, since such files all look alike."""
    readable = os.access(row.path, os.R_OK) and row.path.is_file()
    return (row.path.stat().st_size or None) if readable else None


def _hash(key: str) -> str:
    return hashlib.sha256(key.encode(errors="backslashreplace")).hexdigest()
