"""``tada-client adapt``."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tada.runtime.command_line import Overrides
from tada.runtime.console import console
from tada.runtime.errors import TadaError
from tada_client.commands.options import SiteOption

if TYPE_CHECKING:
    from tada.recipe import Recipe


def adapt(
    config: SiteOption,
    package: Annotated[
        Path | None, typer.Option(help="A source package. By default, that of the model in use.")
    ] = None,
    alone: Annotated[
        bool, typer.Option("--alone", help="Start from the source model, not the federation's.")
    ] = False,
    method: Annotated[
        str | None, typer.Option(help="auto, ucda, tada, source-only, sup-only, probe or shot.")
    ] = None,
    seed: Annotated[int | None, typer.Option(help="The seed of the training.")] = None,
    overrides: Overrides = None,
) -> None:
    """Adapt to the site's images and labels, with no coordinator. Nothing leaves the site.

    After a federation, this starts from its last shared model and settings.
    --method, --seed and --set imply --alone.
    """
    from tada.adaptation.task import current_model
    from tada.recipe import Recipe
    from tada.report.results import scoring_of
    from tada.runtime.settings import validate
    from tada.runtime.supervision import exclusive
    from tada_client.site.folder import Site
    from tada_client.site.models import Models, SharedModel
    from tada_client.site.outcome import describe_choice

    site = Site(config)
    given = {key: value for key, value in (("method", method), ("seed", seed)) if value is not None}
    if package is None and not Models(site.folder).current.exists():
        raise TadaError(f"{site.folder} has no model yet. Give the source package as --package.")
    with exclusive(site.folder):
        source = site.keep_package(package) if package else current_model(site.folder).package
        shared = None if alone or given or overrides else SharedModel.load(site.folder)
        if shared and shared.package == source.digest:
            console.print("Starting from the federation's last shared model.")
            learner = site.learner(source, shared.recipe, shared.state.classes)
            made = site.conclude(learner, shared.state)
        else:
            values = {"task": source.info.task, **given}
            recipe = validate(Recipe, values, overrides or (), place="tada-client adapt")
            _refuse_ignored(recipe, validate(Recipe, values, place="tada-client adapt"))
            made = site.adapt_alone(source, recipe)
    decision, results = made.outcome.decision, made.results
    console.print(f"Kept: {decision.chosen}. {decision.reason}")
    score, titles = scoring_of(results).main, scoring_of(results).titles
    if results["after"] and results["after"][score] is not None:
        before, after = (results[stage][score] for stage in ("before", "after"))
        console.print(
            f"{titles[score]} on the test images: {before:.1f} for the source's model, "
            f"{after:.1f} for the new one."
        )
    console.print("\n".join(describe_choice(results, config)))
    console.print(f"predictions.csv and report.html are in {site.folder}.")


def _refuse_ignored(recipe: "Recipe", usual: "Recipe") -> None:
    """Refuse a ``--set`` that only ``prepare`` could apply."""
    from tada.package.prepared_with import preparing_settings

    given, preset = (preparing_settings(r, given=True) for r in (recipe, usual))
    for key, value in given.items():
        if key not in preset or value != preset[key]:
            raise TadaError(
                f"--set {key}: this is fixed in the source package, so `adapt` cannot change it. "
                "Prepare a package with that setting, and give it as --package."
            )
