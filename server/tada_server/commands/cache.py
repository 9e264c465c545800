"""``tada-server cache``."""

from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer()


@app.command()
def cache(
    folder: Annotated[Path, typer.Argument(help="The federation's folder.")],
    clear: Annotated[bool, typer.Option("--clear", help="Delete the features.")] = False,
) -> None:
    """List the cached features of the source's images, or delete them."""
    from tada.encoders.cache_listing import clear_cache, print_cache
    from tada.runtime.settings import load_settings
    from tada_server.config import CoordinatorConfig

    root = load_settings(CoordinatorConfig, folder / "config.yaml").cache
    (clear_cache if clear else print_cache)(root)
