"""What the commands of a site have in common."""

from pathlib import Path
from typing import Annotated

import typer

SiteOption = Annotated[Path, typer.Option("--site", help="The site's config.yaml.")]
