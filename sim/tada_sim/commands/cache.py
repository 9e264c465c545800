"""``tada-sim cache``."""

from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer()


@app.command()
def cache(
    folder: Annotated[
        Path, typer.Argument(exists=True, file_okay=False, help="The cache's folder.")
    ],
    clear: Annotated[bool, typer.Option("--clear", help="Delete the features.")] = False,
) -> None:
    """List the cached features of simulations, or delete them."""
    from tada.model.cache_listing import clear_cache, print_cache

    (clear_cache if clear else print_cache)(folder)
