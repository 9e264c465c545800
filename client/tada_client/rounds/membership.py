"""What a site remembers of its run, so that neither a restart nor the coordinator can undo it."""

import json
import shlex
from pathlib import Path
from typing import Self

from pydantic import BaseModel, ValidationError

from tada.federation.ending import Ending, RunFailed
from tada.federation.messages import Plan, Terms
from tada.runtime.errors import TadaError
from tada.runtime.files import Format

_PATH = Path("state/membership.json")
_FORMAT = Format("membership", 1)
_CONSENT_PATH = Path("state/consent.json")
"""A file of its own, which the operator can write while a run holds the site's folder."""
_CONSENT_FORMAT = Format("consent", 1)


class Membership(BaseModel):
    plan: Plan | None = None
    """Pinned when the run began, with its roster."""
    terms: Terms | None = None
    sums: dict[str, tuple[str, ...]] = {}
    """For each round and shared model, the only sites whose sum this site helps to unmask."""
    contributed: bool = False
    """A vector of this run has left the site."""
    sent: int = 0
    """The latest round whose vector has left."""
    finished: bool = False
    """The site has made its own model."""
    ending: Ending = Ending()
    """How the run ended, once the site has finished."""
    closed: bool = False
    """The coordinator has said that the run is over."""
    again: bool = False
    """The site's operator has agreed to a further run, with ``--again``."""
    further_runs: int = 0
    """How many runs the site has joined that needed its consent."""

    @classmethod
    def load(cls, folder: Path) -> Self:
        if not (folder / _PATH).exists():
            return cls()
        try:
            return cls.model_validate_json(json.dumps(_FORMAT.read_json(folder / _PATH)))
        except ValidationError as error:
            raise TadaError(f"{folder / _PATH} is damaged. Restore it from a backup.") from error

    def save(self, folder: Path) -> None:
        _FORMAT.write_json(folder / _PATH, self.model_dump(mode="json"))

    @property
    def needs_consent(self) -> bool:
        """For another plan. One that is replaced before it got anything from the site is no run."""
        return self.contributed or self.closed

    def consented_runs(self, folder: Path) -> int:
        """How many further runs the site may still join."""
        path = folder / _CONSENT_PATH
        allowed = _CONSENT_FORMAT.read_json(path)["further_runs"] if path.exists() else 0
        return max(allowed - self.further_runs, int(self.again))

    def may_join(self, folder: Path) -> bool:
        return not self.needs_consent or self.consented_runs(folder) > 0


def is_complete(folder: Path) -> bool:
    """Whether the site has the final model of its run, and waits for no further one."""
    membership = Membership.load(folder)
    return membership.closed and not membership.may_join(folder)


def consent(folder: Path, runs: int) -> None:
    """Agree to so many further runs, in place of any earlier consent of this kind."""
    allowed = Membership.load(folder).further_runs + runs
    _CONSENT_FORMAT.write_json(folder / _CONSENT_PATH, {"further_runs": allowed})


def ask_for_consent(config: Path) -> str:
    command = shlex.join(["tada-client", "consent", "--site", str(config)])
    return f"The coordinator has a further run. To take part in it: {command}"


def require_success(folder: Path) -> Ending:
    """How the site's last run ended. Raises if it failed or is partial."""
    if (ending := Membership.load(folder).ending).failed:
        raise RunFailed(
            f"{ending.sentence} The coordinator knows why, and {folder / 'report.html'} says which "
            "model is in use. To take part in a further run, add --again."
        )
    return ending


def start_again(folder: Path) -> None:
    """Agree to the coordinator's next run. A run in progress goes on."""
    membership = Membership.load(folder)
    membership.again = True
    membership.save(folder)
