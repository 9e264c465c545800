"""The ``tada-sim`` command."""

from tada.runtime.command_line import program
from tada.runtime.console import run_command
from tada_sim.commands.cache import cache
from tada_sim.commands.deal import deal
from tada_sim.commands.demo import demo
from tada_sim.commands.run import audit, run

app = program(demo, run, audit, deal, cache, help="A whole federation on one machine.")


def main() -> None:
    run_command(app)
