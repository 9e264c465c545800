"""``tada-client forget``."""

from typing import Annotated

import typer

from tada.runtime.console import console
from tada_client.commands.options import SiteOption, site_config

PLACES_SHOWN = 5


def forget(
    patient: Annotated[
        str, typer.Argument(help="The patient's id; for an image without one, its path.")
    ],
    config: SiteOption,
) -> None:
    """Remove a patient from the cache, the labels, the predictions and all later runs."""
    from tada.runtime.supervision import exclusive

    settings = site_config(config)

    from tada_client import forgetting
    from tada_client.outgoing.ledger import LEDGER

    with exclusive(config.parent):
        gone = forgetting.forget(config.parent, settings, patient)
    more = "; ..." if len(gone.places) > PLACES_SHOWN else ""
    places = "; ".join(gone.places[:PLACES_SHOWN]) + more
    lines = [
        f'Later runs leave out patient "{patient}".',
        f"Removed: cached images {gone.cache_entries}, labels {gone.labels}, "
        f"predictions {gone.predictions}.",
        "",
        "This does not undo:",
        f"- Your own data, which TADA never changes: {places}.",
        "- What the site's models have learnt, and exported copies of them. For a model without "
        "this patient, run `tada-client adapt --alone`, see that its model is in use, and delete "
        "the older files in models/.",
        "- The scores in results.json, report.html and scores/, which name no one, until the next "
        "run replaces them; and files that `tada-client predict` wrote elsewhere.",
    ]
    if (config.parent / LEDGER).exists():
        lines.append(
            "- Updates that have left the site (see `tada-client ledger`). They are part of the "
            "shared model and of other sites' models, until the federation starts a new run."
        )
    if gone.unreadable:
        lines.append(
            f"- The cached features of images that can no longer be read ({gone.unreadable}), "
            f"since the cache finds an image by its content. Delete {settings.cache} to be sure."
        )
    console.print("\n".join(lines))
