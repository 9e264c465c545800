"""``tada-server cache``."""

from typing import Annotated

import typer

from tada_server.commands.options import Folder, coordinator_config


def cache(
    folder: Folder,
    clear: Annotated[bool, typer.Option("--clear", help="Delete the features.")] = False,
) -> None:
    """List the cached features of the source's images, or delete them."""
    from tada.encoders.cache_listing import clear_cache, print_cache

    root = coordinator_config(folder).cache
    (clear_cache if clear else print_cache)(root)
