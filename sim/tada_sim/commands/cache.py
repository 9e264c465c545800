"""``tada-sim cache``."""

from pathlib import Path
from typing import Annotated

import typer


def cache(
    folder: Annotated[
        Path, typer.Argument(exists=True, file_okay=False, help="A run's folder, or a cache.")
    ],
    clear: Annotated[bool, typer.Option("--clear", help="Delete the features.")] = False,
) -> None:
    """List the features in a run's folder or in a cache, or delete them."""
    from tada.encoders.cache import model_folders
    from tada.encoders.cache_listing import clear_cache, print_cache

    if (folder / "cache").is_dir() and not model_folders(folder):
        folder /= "cache"
    (clear_cache if clear else print_cache)(folder)
