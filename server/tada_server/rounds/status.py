"""The state of the latest run, as the coordinator last wrote it down."""

from pathlib import Path

from pydantic import BaseModel

from tada.federation.trust import Registry
from tada.runtime.files import Format

STATUS = Path("state/status.json")
_FORMAT = Format("status", 1)


class RoundStatus(BaseModel):
    """A finished round. The scores, in percent, are the shared model's on the summed test sets."""

    round: int
    sites: tuple[str, ...]
    note: str
    accuracy: float | None = None
    macro_f1: float | None = None
    mf1: float | None = None
    binary_pq: float | None = None


class Status(BaseModel):
    run: int
    round: int
    """The number of finished rounds."""
    rounds: int
    stage: str
    complete: bool
    ended_early: bool
    sites: dict[str, str]
    closed: tuple[str, ...]
    """The sites that have the final model, and know that the run is over."""
    lacking: tuple[str, ...] = ()
    """The other sites that are enrolled at the time of reading."""
    history: list[RoundStatus]

    def save(self, folder: Path) -> None:
        _FORMAT.write_json(folder / STATUS, self.model_dump(exclude={"lacking"}))


def read_status(folder: Path) -> Status | None:
    """None before the first run, and after ``--again`` until the next begins."""
    if not (folder / STATUS).exists():
        return None
    status = Status(**_FORMAT.read_json(folder / STATUS))
    status.lacking = tuple(name for name in Registry(folder).roster() if name not in status.closed)
    return status
