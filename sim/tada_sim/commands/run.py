"""``tada-sim run`` and ``audit``."""

import os
from pathlib import Path
from typing import Annotated, Literal

import typer
from rich.table import Table

from tada.runtime.command_line import Overrides
from tada.runtime.console import console

ScenarioFile = Annotated[Path, typer.Argument(metavar="SCENARIO", help="The scenario's YAML file.")]
Out = Annotated[Path, typer.Option(help="The folder for the results.")]
Seed = Annotated[int | None, typer.Option(help="In place of the scenario's seed.")]
Method = Annotated[
    str | None,
    typer.Option(help="auto, ucda, tada, or a baseline: source-only, sup-only, probe, shot."),
]


def run(
    scenario: ScenarioFile,
    out: Out,
    seed: Seed = None,
    method: Method = None,
    overrides: Overrides = None,
    engine: Annotated[
        Literal["local", "ray"], typer.Option(help="The sites take turns, or run side by side.")
    ] = "local",
    address: Annotated[
        str | None,
        typer.Option(
            help="HOST:PORT of a running Ray cluster. Default: RAY_ADDRESS, or else a new one."
        ),
    ] = None,
    cpus: Annotated[
        int | None, typer.Option(help="For each Ray worker. Default: an even share.")
    ] = None,
    gpus: Annotated[
        float | None, typer.Option(help="For each Ray worker, such as 0.5. Default: 1, if any.")
    ] = None,
    memory: Annotated[
        float | None,
        typer.Option(help="GB up to which a process keeps many sites' features. Default: 3."),
    ] = None,
) -> None:
    """Prepare the source, federate the sites, and score them before and after."""
    from tada.runtime.settings import validate
    from tada_sim.engine import Engine
    from tada_sim.scenario import load_scenario

    load_scenario(scenario, seed=seed, method=method, overrides=overrides or ())
    if engine == "ray":
        address = address or os.environ.get("RAY_ADDRESS") or None
    given = {"name": engine, "address": address, "cpus": cpus, "gpus": gpus, "memory": memory}
    options = {key: value for key, value in given.items() if value is not None}
    where = validate(Engine, options, place="tada-sim run")

    from tada_sim.results import print_summary
    from tada_sim.run import simulate

    print_summary(
        simulate(scenario, out, seed=seed, method=method, overrides=overrides or (), engine=where)
    )
    console.print(f"The report is {out / 'report.html'}.")


def audit(
    scenario: ScenarioFile,
    out: Out,
    seed: Seed = None,
    method: Method = None,
    overrides: Overrides = None,
    splits: Annotated[
        int, typer.Option(min=1, help="Random splits of the patients. Each takes two runs.")
    ] = 2,
) -> None:
    """Measure how well membership can be told from the package and from the rounds."""
    from tada_sim.audit import check_auditable
    from tada_sim.scenario import load_scenario

    settings = load_scenario(scenario, seed=seed, method=method, overrides=overrides or ())
    check_auditable(settings)

    from tada_sim.audit import run as auditing

    results = auditing.audit(settings, out, splits=splits)
    table = Table("Images", "AUC", "TPR at 1% FPR", "Informed AUC", box=None, pad_edge=False)
    for group in auditing.GROUPS:
        if (found := results[group])["auc"] is None:
            table.add_row(group, "too few to audit")
        else:
            figures = (found["auc"], found["tpr_at_1pct_fpr"], found["informed"]["auc"])
            table.add_row(group, *(f"{figure:.3f}" for figure in figures))
    console.print(table)
    console.print(
        "The first two figures are the best attack's on one image, given others like it.\n"
        f"An AUC of 0.5 is guessing. Each attack is in {out / 'audit.json'}."
    )
