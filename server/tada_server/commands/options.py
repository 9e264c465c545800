"""What the coordinator's commands have in common."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from tada_server.config import CoordinatorConfig

Folder = Annotated[Path, typer.Argument(metavar="FED", help="The federation's folder.")]


def coordinator_config(folder: Path, overrides: Sequence[str] = ()) -> "CoordinatorConfig":
    from tada.runtime.settings import load_settings
    from tada_server.config import CoordinatorConfig

    return load_settings(CoordinatorConfig, folder / "config.yaml", overrides)
