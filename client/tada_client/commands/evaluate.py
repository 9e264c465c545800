"""``tada-client evaluate``."""

from pathlib import Path
from typing import Annotated

import typer

from tada.runtime.console import console
from tada_client.commands.options import SiteOption, site_config


def evaluate(
    data: Annotated[Path, typer.Argument(help="A labelled table or folder.")],
    site: SiteOption,
    out: Annotated[Path, typer.Option(help="A folder for evaluation.json and evaluation.html.")],
    by: Annotated[
        list[str] | None, typer.Option(help="Also score by this column, such as scanner or age.")
    ] = None,
    overrides: Annotated[
        list[str] | None, typer.Option("--set", help="How to read DATA, such as columns.label=dx.")
    ] = None,
) -> None:
    """Score the model in use on labelled data, beside the one before it and the source's."""
    from tada_client.site.other_data import settings_for

    config = site_config(site)
    settings = settings_for(config, site.parent, data, overrides=overrides or ())
    from tada_client.evaluating import evaluation, presentation

    presentation.check_folder(out)
    results = evaluation.evaluate(settings, config, site.parent, by or ())
    written = presentation.write(out, results)
    for table in presentation.tables(results):
        console.print(presentation.for_terminal(table))
    for line in (*results["notes"], *(f"Wrote {path}" for path in written)):
        console.print(line)
