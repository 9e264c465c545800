"""What the commands of a site have in common."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from tada_client.config import SiteConfig

SiteOption = Annotated[Path, typer.Option("--site", help="The site's config.yaml.")]


def site_config(path: Path) -> "SiteConfig":
    from tada.runtime.settings import load_settings
    from tada_client.config import SiteConfig

    return load_settings(SiteConfig, path)
