"""The coordinator's ``config.yaml``."""

from pathlib import Path

from pydantic import Field, PositiveFloat, PositiveInt

from tada.federation.connection import CoordinatorConnection
from tada.federation.messages import Classes
from tada.federation.privacy.settings import Privacy
from tada.recipe import Recipe
from tada.runtime.settings import ConfigPath, Settings


class Tracking(Settings):
    """Where each round's figures go, besides the results."""

    tensorboard: ConfigPath | None = None
    mlflow: str | None = None
    """A tracking URI."""
    experiment: str = "tada"


class CoordinatorConfig(Recipe):
    classes: Classes = ()
    """New classes that every site with labels for them shares, without listing them itself."""
    privacy: Privacy = Privacy()
    """The keys that are written here are demanded of every site, where they are stricter."""
    deadline: PositiveFloat = 300
    """Seconds that a silent or failing site is given to come back."""
    approval_limit: PositiveFloat | None = None
    """Seconds after which a run begins without the sites that have yet to approve its roster."""
    round_limit: PositiveFloat = 3600
    """Seconds that a round waits for a site that is still working, once a quorum has answered."""
    quorum: PositiveInt = 1
    """The fewest sites in a round. The masks' threshold is needed in any case."""
    tracking: Tracking = Tracking()
    device: str = "auto"
    cache: ConfigPath = Field(default=Path("cache"), validate_default=True)
    connection: CoordinatorConnection = CoordinatorConnection()
