"""``ledger.jsonl``: one line for every message that left the site, each chained to the last.

A line is on disk before its message leaves. The hash of the newest line is also kept in
``state/``, so that lines cut from the end are noticed too.
"""

import hashlib
import json
import os
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

from pydantic import BaseModel, ConfigDict

from tada.runtime.errors import TadaError
from tada.runtime.files import Format

LEDGER = Path("ledger.jsonl")
_HEAD = Path("state/ledger-head.json")
_ENTRY_FORMAT = Format("ledger entry", 1)
_HEAD_FORMAT = Format("ledger head", 1)


class Entry(BaseModel):
    """One message. ``digest`` is the SHA-256 of its bytes, ``previous`` the last entry's hash."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    time: str
    kind: str
    round: int | None
    description: str
    tensors: dict[str, tuple[int, ...]]
    withheld: tuple[str, ...]
    bytes: int
    digest: str
    previous: str

    @property
    def hash(self) -> str:
        return hashlib.sha256(json.dumps(self.model_dump(), sort_keys=True).encode()).hexdigest()


class Ledger:
    """Appends to a site's ledger, after verifying what is there."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._hash, self._size = "", 0
        for entry, size in _verified(folder):
            self._hash, self._size = entry.hash, size

    def append(
        self,
        message: bytes,
        *,
        kind: str,
        round: int | None,
        description: str,
        tensors: dict[str, tuple[int, ...]],
        withheld: tuple[str, ...],
    ) -> None:
        entry = Entry(
            time=datetime.now(UTC).isoformat(timespec="seconds"),
            kind=kind,
            round=round,
            description=description,
            tensors=tensors,
            withheld=withheld,
            bytes=len(message),
            digest=hashlib.sha256(message).hexdigest(),
            previous=self._hash,
        )
        fields = _ENTRY_FORMAT.stamp({**entry.model_dump(), "hash": entry.hash})
        line = json.dumps(fields, ensure_ascii=False).encode() + b"\n"
        with (self._folder / LEDGER).open("ab") as file:
            # Drop a line that a crash cut short. Its message never left.
            file.truncate(self._size)
            file.write(line)
            file.flush()
            os.fsync(file.fileno())
        self._hash, self._size = entry.hash, self._size + len(line)
        _HEAD_FORMAT.write_json(self._folder / _HEAD, {"hash": entry.hash})


def read_ledger(folder: Path) -> list[Entry]:
    """The entries of the site in ``folder``, if their chain is unbroken."""
    return [entry for entry, _ in _verified(folder)]


def _verified(folder: Path) -> Iterator[tuple[Entry, int]]:
    """Each entry, with the size of the file up to its end."""
    path = folder / LEDGER
    remedy = f"Restore it from a backup, or move it and {folder / _HEAD} away to begin a new one."
    head = _HEAD_FORMAT.read_json(folder / _HEAD)["hash"] if (folder / _HEAD).exists() else ""
    previous, size, reached = "", 0, not head
    for number, line in enumerate(_whole_lines(path), start=1):
        place = f"{path}, line {number}"
        try:
            fields = _ENTRY_FORMAT.check(json.loads(line), place)
            claimed, entry = fields.pop("hash", None), Entry.model_validate(fields)
        except ValueError as error:
            raise TadaError(f"{place} is damaged. {remedy}") from error
        if entry.hash != claimed:
            raise TadaError(f"{place} was changed after it was written. {remedy}")
        if entry.previous != previous:
            raise TadaError(f"{place} does not follow the line before it. {remedy}")
        previous, size, reached = claimed, size + len(line), reached or claimed == head
        yield entry, size
    if not reached:
        raise TadaError(f"{path} has lost its last lines. {remedy}")


def _whole_lines(path: Path) -> Iterator[bytes]:
    if path.exists():
        with path.open("rb") as file:
            yield from (line for line in file if line.endswith(b"\n"))
