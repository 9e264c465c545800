"""``tada-sim demo``."""

from pathlib import Path
from typing import Annotated

import typer

from tada.runtime.console import console


def demo(
    out: Annotated[Path, typer.Option(help="The folder for the tiles and results.")] = Path(
        "runs/demo"
    ),
) -> None:
    """Federate three sites on synthetic tiles, and score them before and after."""
    from tada_sim.demo import STORY, write_demo

    console.print(STORY)

    from tada_sim.results import print_summary
    from tada_sim.run import simulate

    print_summary(simulate(write_demo(out), out))
    console.print(f"\nThe report is {out / 'report.html'}.")
