"""``tada-client adapt``, ``label``, ``models`` and ``forget``: a site's work on its own."""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.table import Table

from tada.runtime.console import console
from tada.runtime.errors import TadaError
from tada_client.commands.options import SiteOption

if TYPE_CHECKING:
    from tada.recipe import Recipe

app = typer.Typer()

PLACES_SHOWN = 5


@app.command()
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
    overrides: Annotated[
        list[str] | None, typer.Option("--set", help="Override a setting, as key=value.")
    ] = None,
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
            made = site.conclude(learner, source, shared.recipe, shared.state)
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


@app.command()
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


@app.command()
def models(
    config: SiteOption,
    use: Annotated[
        int | None, typer.Option(metavar="NUMBER", help="Predict with this model from now on.")
    ] = None,
) -> None:
    """List the models that the site has had, or go back to one."""
    from tada.runtime.settings import load_settings
    from tada.runtime.supervision import exclusive
    from tada_client.config import SiteConfig
    from tada_client.site.models import Models

    load_settings(SiteConfig, config)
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


@app.command()
def forget(
    patient: Annotated[
        str, typer.Argument(help="The patient's id; for an image without one, its path.")
    ],
    config: SiteOption,
) -> None:
    """Remove a patient from the cache, the labels, the predictions and all later runs."""
    from tada.runtime.settings import load_settings
    from tada.runtime.supervision import exclusive
    from tada_client.config import SiteConfig

    settings = load_settings(SiteConfig, config)

    from tada_client import forgetting
    from tada_client.outgoing.ledger import LEDGER

    with exclusive(config.parent):
        gone = forgetting.forget(config.parent, settings, patient)
    places = "; ".join(gone.places[:PLACES_SHOWN]) + "; ..." * (len(gone.places) > PLACES_SHOWN)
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
