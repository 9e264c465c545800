"""``tada-client cache``."""

from typing import Annotated

import typer

from tada_client.commands.options import SiteOption, site_config


def cache(
    config: SiteOption,
    clear: Annotated[bool, typer.Option("--clear", help="Delete the features.")] = False,
) -> None:
    """List the cached features of the site's images, or delete them."""
    from tada.encoders.cache_listing import clear_cache, print_cache
    from tada.runtime.supervision import exclusive

    root = site_config(config).cache
    if clear:
        with exclusive(config.parent):
            clear_cache(root)
    else:
        print_cache(root)
