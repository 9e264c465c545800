"""``tada-sim run`` and ``audit``."""

from pathlib import Path
from typing import Annotated

import typer

from tada.console import console
from tada_sim.scenario import load_scenario

app = typer.Typer()

ScenarioFile = Annotated[Path, typer.Argument(metavar="SCENARIO", help="The scenario's YAML file.")]
Out = Annotated[Path, typer.Option(help="The folder for the results.")]
Seed = Annotated[int | None, typer.Option(help="In place of the scenario's seed.")]
Method = Annotated[
    str | None, typer.Option(help="auto, ucda, tada, or a baseline: source-only, probe, shot.")
]
Overrides = Annotated[
    list[str] | None, typer.Option("--set", help="Override a setting, as key=value.")
]


@app.command()
def run(
    scenario: ScenarioFile,
    out: Out,
    seed: Seed = None,
    method: Method = None,
    overrides: Overrides = None,
) -> None:
    """Prepare the source, federate the sites, and score them before and after."""
    load_scenario(scenario, seed=seed, method=method, overrides=overrides or ())

    from tada_sim.results import print_summary
    from tada_sim.run import simulate

    print_summary(simulate(scenario, out, seed=seed, method=method, overrides=overrides or ()))
    console.print(f"The report is {out / 'report.html'}.")
