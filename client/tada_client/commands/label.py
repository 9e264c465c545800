"""``tada-client label``."""

from contextlib import suppress
from typing import Annotated

import typer

from tada.runtime.console import console
from tada_client.commands.options import SiteOption


def label(
    config: SiteOption,
    port: Annotated[int, typer.Option(min=0, max=65535, help="By default, any free port.")] = 0,
    browser: Annotated[bool, typer.Option(help="Open the page in a browser.")] = True,
) -> None:
    """Label, correct and audit images, on a page that only this computer can reach."""
    from tada_client.site.folder import Site

    site = Site(config)

    from tada_client.labelling.server import LabelServer
    from tada_client.labelling.session import Session

    session = Session.at(site)
    with LabelServer(session, port) as server, suppress(KeyboardInterrupt):
        console.print(f"Open {server.url}")
        console.print("Each label is saved at once. Stop with Ctrl-C.")
        if browser:
            server.open_in_browser()
        server.serve_forever()
    console.print(
        f"Labels saved in this sitting: {session.saved}. "
        f"To use them: tada-client adapt --site {config}"
    )
