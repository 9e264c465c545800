"""A site's ``config.yaml``."""

from pathlib import Path

from pydantic import Field

from tada.data.settings import DataSettings
from tada.data.stated import ClassMix
from tada.federation.connection import SiteConnection
from tada.federation.privacy.settings import Privacy
from tada.federation.trust import SiteName
from tada.runtime.settings import ConfigPath


class SiteSettings(DataSettings):
    """What a site decides, in a deployment and in a scenario alike."""

    name: SiteName
    absent: tuple[str, ...] = ()
    """Classes that this site never sees."""
    class_mix: ClassMix = {}
    """The share that this site expects of each class."""
    weights: ConfigPath | None = None
    """This site's copy of a model whose weights the package only names."""
    privacy: Privacy = Privacy()


class SiteConfig(SiteSettings):
    device: str = "auto"
    cache: ConfigPath = Field(default=Path("cache"), validate_default=True)
    connection: SiteConnection = SiteConnection()
