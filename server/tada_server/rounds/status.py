"""The state of the latest run, as the coordinator last wrote it down."""

from pathlib import Path

from pydantic import BaseModel

from tada.federation.ending import RunFailed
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
    auc: float | None = None
    mf1: float | None = None
    binary_pq: float | None = None


class Status(BaseModel):
    run: int
    id: str = ""
    """The random name by which the sites know the run."""
    round: int
    """The number of finished rounds."""
    rounds: int
    stage: str
    over: bool
    complete: bool
    """It is over, and neither failed nor is partial."""
    ended_early: bool
    summary: str = "The run ended early."
    """How it ended and why, once it is over."""
    sites: dict[str, str]
    closed: tuple[str, ...]
    """The sites that have the final model, and know that the run is over."""
    lacking: tuple[str, ...] = ()
    """The other sites that are enrolled at the time of reading."""
    history: list[RoundStatus]

    def require_success(self, folder: Path) -> None:
        """For a run that is over: raise if it failed or is partial."""
        if not self.complete:
            raise RunFailed(
                f"{self.summary} Where there was a model before, it stays in use. The results are "
                f"in {folder}. Mend the cause, and run again with --continue or --again."
            )

    def save(self, folder: Path) -> None:
        _FORMAT.write_json(folder / STATUS, self.model_dump(exclude={"lacking"}))


def read_status(folder: Path) -> Status | None:
    """None before the first run, and after ``--again`` until the next begins."""
    if not (folder / STATUS).exists():
        return None
    fields = _FORMAT.read_json(folder / STATUS)
    if "over" not in fields:  # Release 0.2 called every run complete that was over.
        fields["over"] = fields["complete"]
        if fields["over"] and fields["ended_early"]:
            fields |= {"complete": False, "stage": "ended early"}
    status = Status(**fields)
    status.lacking = tuple(name for name in Registry(folder).roster() if name not in status.closed)
    return status
