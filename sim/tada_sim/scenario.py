"""A scenario file: a source and its sites, to be run on one machine."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, model_validator

from tada.adaptation.task import task_for
from tada.data import DataSettings
from tada.federation.messages import Classes
from tada.federation.privacy.settings import Privacy
from tada.federation.vectors import MAX_SITES
from tada.recipe import Recipe
from tada.runtime.settings import ConfigPath, load_settings
from tada_client.config import SiteSettings
from tada_server.config import Tracking
from tada_sim.deal import Deal


class Scenario(Recipe):
    name: str = "scenario"
    source: DataSettings | None = None
    """The labelled source images. Without them, ``model.checkpoint`` or ``prepared`` is needed."""
    prepared: ConfigPath | None = None
    """A package from an earlier run or from ``tada-server prepare``. The source is not read."""
    sites: Annotated[tuple[SiteSettings, ...], Field(max_length=MAX_SITES)] = ()
    deal: Deal | None = None
    """In place of ``sites``: a labelled set to deal out to simulated sites."""
    classes: Classes = ()
    """The new classes that the coordinator publishes."""
    privacy: Privacy = Privacy()
    """The coordinator's demand, and the default of every site."""
    tracking: Tracking = Tracking()
    cache: ConfigPath | None = None
    device: str = "auto"

    @model_validator(mode="after")
    def _check(self) -> Self:
        if bool(self.sites) == bool(self.deal):
            raise ValueError('give either "sites", with at least one site, or "deal"')
        if self.deal and not task_for(self.task).one_label:
            raise ValueError(f'"deal" deals out classified images. For {self.task}, list "sites"')
        seen = set()
        for site in self.sites:
            if site.name.casefold() in seen:
                raise ValueError(f'two sites are named "{site.name}"')
            seen.add(site.name.casefold())
        if not (self.source or self.prepared or self.model.checkpoint):
            raise ValueError('"source" is missing. Give it, "model.checkpoint" or "prepared"')
        return self


def load_scenario(
    path: Path, *, seed: int | None = None, method: str | None = None, overrides: Sequence[str] = ()
) -> Scenario:
    options = [f"{k}={v}" for k, v in {"seed": seed, "method": method}.items() if v is not None]
    return load_settings(Scenario, path, [*overrides, *options])
