"""``tada-client consent``: the further runs that a site may join."""

from typing import Annotated

import typer

from tada.runtime.console import console
from tada_client.commands.options import SiteOption, site_config


def consent(
    site: SiteOption,
    runs: Annotated[int, typer.Option(min=0, help="How many, from now. 0 withdraws consent.")] = 1,
) -> None:
    """Agree to the coordinator's next runs. This works while the site is running."""
    from tada.runtime.wording import counted
    from tada_client.rounds import membership

    site_config(site)
    membership.consent(site.parent, runs)
    allowed = membership.Membership.load(site.parent).consented_runs(site.parent)
    by_option = " It agreed to that one with --again." if allowed > runs else ""
    console.print(
        f"This site may join {counted(allowed, 'further run')}.{by_option} A run that it has "
        "joined goes on, and a changed roster still needs your approval."
    )
