"""``tada-client models``."""

from typing import Annotated

import typer
from rich.table import Table

from tada.runtime.console import console
from tada_client.commands.options import SiteOption, site_config


def models(
    config: SiteOption,
    use: Annotated[
        int | None, typer.Option(metavar="NUMBER", help="Predict with this model from now on.")
    ] = None,
) -> None:
    """List the models that the site has had, or go back to one."""
    from tada.runtime.supervision import exclusive
    from tada_client.site.models import Models

    site_config(config)
    history = Models(config.parent)
    if use is not None:
        with exclusive(config.parent):
            history.use(use)
    if not (versions := history.versions()):
        console.print("This site has no model yet.")
        return
    in_use, comparable = history.in_use(), history.comparable()
    table = Table("", "No.", "Made", "Method", "Kept", "Labels", "Macro-F1", box=None)
    for version in versions:
        score = "-" if version.macro_f1 is None else f"{version.macro_f1:.1f}"
        table.add_row(
            "in use" if version == in_use else "",
            str(version.number),
            version.time[:16].replace("T", " "),
            version.origin,
            version.kept,
            str(version.labels),
            score if version in comparable else "-",
        )
    console.print(table)
    if any(v.macro_f1 is not None for v in versions if v not in comparable):
        console.print("Scores are on the latest test rows. Those from other rows are left out.")
    if use is not None:
        console.print(
            f"`predict`, `export` and `label` now use model {use}. "
            "predictions.csv and report.html stay as the latest run left them."
        )
