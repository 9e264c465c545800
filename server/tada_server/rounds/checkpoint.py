"""Everything that the coordinator needs to go on after a crash, in one file."""

import json
import secrets
from pathlib import Path
from shutil import copyfile
from typing import Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from tada.adaptation.state import State
from tada.data.stated import unknown_names
from tada.federation.ending import Ending
from tada.federation.messages import Plan, Terms
from tada.federation.trust import Registry
from tada.federation.trust.signature import check_package, read_signature
from tada.federation.vectors import MAX_SITES
from tada.package.file import Package
from tada.runtime.errors import TadaError
from tada.runtime.files import Format, digest_of, replacing
from tada_server.config import CoordinatorConfig
from tada_server.rounds.shared_model import MODEL, require_fit
from tada_server.rounds.status import STATUS

PACKAGE = Path("package.safetensors")
_PATH = Path("state/checkpoint.safetensors")
_FORMAT = Format("checkpoint", 1)

Counts = list[list[int]]


class Step(BaseModel):
    """One round. The scores are those of the shared model after it."""

    sites: tuple[str, ...] = ()
    note: str = ""
    """Why the round changed nothing, if it did not."""
    scores: Counts | None = None
    own_scores: dict[str, Counts] = {}


class Checkpoint(BaseModel):
    model_config = ConfigDict(arbitrary_types_allowed=True)

    number: int
    plan: Plan
    continues: bool = False
    """The run starts from the last shared model, in place of the package's."""
    terms: Terms | None = None
    arrays: dict[str, np.ndarray] = Field(default={}, exclude=True)
    history: list[Step] = [Step()]
    """The initial model, then every finished round."""
    survivors: tuple[str, ...] | None = None
    """The sites of the sum in progress, once they may have confirmed it."""
    trained: bool = False
    """No further round will be run."""
    failure: str = ""
    """Why the run failed or is partial, if so."""
    finished: tuple[str, ...] = ()
    """The sites that have made their own model."""
    before: Counts | None = None
    after: Counts | None = None
    previous: Counts | None = None
    """Of the models that the sites used before this run."""
    complete: bool = False
    """The run is over, however it ended."""
    closed: tuple[str, ...] = ()
    """The sites that know that the run is over."""
    superseded: bool = False
    """Release 0.2 marked a run so at ``--again``, until the next one began."""

    @classmethod
    def load(cls, folder: Path) -> Self | None:
        if not (folder / _PATH).exists():
            return None
        arrays, fields = _FORMAT.read_arrays(folder / _PATH)
        try:
            return cls.model_validate_json(json.dumps(fields)).model_copy(update={"arrays": arrays})
        except ValidationError as error:
            raise TadaError(f"{folder / _PATH} is damaged. Restore it from a backup.") from error

    def save(self, folder: Path) -> None:
        _FORMAT.write_arrays(folder / _PATH, self.arrays, self.model_dump(mode="json"))

    @property
    def round(self) -> int:
        """The number of finished rounds."""
        return len(self.history) - 1

    @property
    def state(self) -> State:
        return self.terms.state(self.arrays) if self.terms else State((), {})

    @property
    def begun(self) -> bool:
        """Until then, the plan follows the settings and the roster."""
        return self.terms is not None or self.trained

    @property
    def has_model(self) -> bool:
        return self.good_rounds > 0

    @property
    def good_rounds(self) -> int:
        return sum(not step.note for step in self.history[1:])

    @property
    def ending(self) -> Ending:
        """How the run ended, once it is ``trained``."""
        if not self.plan.recipe.federates:
            return Ending()
        ending = Ending(rounds=self.good_rounds, planned=self.plan.recipe.rounds)
        if self.failure:
            return ending.model_copy(update={"state": "partial" if self.has_model else "failed"})
        return ending if self.has_model else ending.model_copy(update={"state": "alone"})

    def follows(self, config: CoordinatorConfig, package: Package) -> bool:
        """Whether the run was planned with these settings and this package."""
        plan = self.plan
        demands = [
            privacy.model_dump(exclude_unset=True) for privacy in (plan.privacy, config.privacy)
        ]
        same = plan.recipe == config.recipe().for_sites() and plan.package == package.digest
        return same and plan.classes == config.classes and demands[0] == demands[1]


def load_package(folder: Path) -> Package:
    if not (folder / PACKAGE).exists():
        raise TadaError(f"{folder} has no source package. Run `tada-server prepare`.")
    path = folder / PACKAGE
    check_package(Registry(folder).authority, digest_of(path), read_signature(path))
    return Package.load(path)


def resume_or_begin(folder: Path, config: CoordinatorConfig, package: Package) -> Checkpoint:
    """The run to go on with."""
    last = Checkpoint.load(folder)
    if last is None or last.superseded:
        run = _planned(folder, config, package, last.number + 1 if last else 1, continues=False)
    elif not last.begun:
        roster = tuple(Registry(folder).roster().pems())
        if last.follows(config, package) and last.plan.roster == roster:
            return last
        run = _planned(folder, config, package, last.number, continues=last.continues)
    elif last.follows(config, package) or (last.complete and last.plan.package == package.digest):
        return last
    else:
        raise TadaError(
            f"The settings or the package in {folder} have changed since run {last.number} "
            "began. Restore them to go on, or begin a new run with --continue or --again."
        )
    run.save(folder)
    return run


def start_again(folder: Path, config: CoordinatorConfig, *, continues: bool = False) -> None:
    """Plan a further run, unless just such a run is in progress.

    The last run's results move to ``runs/``. The shared model stays until a run completes.

    Args:
        continues: Start from the last shared model.
    """
    last, package = Checkpoint.load(folder), load_package(folder)
    in_progress = last and not last.complete and not last.superseded
    if last and in_progress and last.continues == continues and last.follows(config, package):
        return
    number = 1 if last is None else last.number + (last.begun or last.superseded)
    run = _planned(folder, config, package, number, continues=continues)
    if last:
        _put_away(folder, last)
    run.save(folder)


def archive(folder: Path, number: int) -> Path:
    return folder / "runs" / str(number)


def _put_away(folder: Path, last: Checkpoint) -> None:
    kept = archive(folder, last.number)
    made_it = last.complete and last.has_model and (folder / MODEL).exists()
    if made_it and not (kept / MODEL).exists():
        with replacing(kept / MODEL) as draft:
            copyfile(folder / MODEL, draft)
    for name in ("results.json", "report.html"):
        if (folder / name).exists():
            kept.mkdir(parents=True, exist_ok=True)
            (folder / name).replace(kept / name)
    (folder / STATUS).unlink(missing_ok=True)


def _planned(
    folder: Path, config: CoordinatorConfig, package: Package, number: int, *, continues: bool
) -> Checkpoint:
    if continues:
        require_fit(folder, package, config.recipe())
    unknown_names("ordered", config.ordered, (*package.taxonomy.known, *config.classes))
    roster = Registry(folder).roster()
    if not 0 < len(roster) <= MAX_SITES:
        raise TadaError(
            f"{folder} has {len(roster)} enrolled sites, and a run takes 1 to {MAX_SITES}. "
            "Enrol sites with `tada-server enroll`."
        )
    if config.quorum > len(roster):
        raise TadaError(f"quorum is {config.quorum}, and only {len(roster)} sites are enrolled.")
    plan = Plan(
        run=secrets.token_hex(32),
        recipe=config.recipe().for_sites(),
        classes=config.classes,
        privacy=config.privacy,
        roster=tuple(roster.pems()),
        package=package.digest,
        signature=read_signature(folder / PACKAGE),
    )
    return Checkpoint(number=number, plan=plan, continues=continues)
