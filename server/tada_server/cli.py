"""The ``tada-server`` command."""

from tada.runtime.command_line import Version, program
from tada.runtime.console import run_command
from tada_server.commands.cache import cache
from tada_server.commands.enrolment import enroll, init, renew, revoke
from tada_server.commands.inspect import inspect
from tada_server.commands.prepare import prepare
from tada_server.commands.run import run
from tada_server.commands.status import status

app = program(
    *(init, enroll, renew, revoke),
    *(prepare, run, status, inspect, cache),
    help="The coordinator's side of a federation.",
)


@app.callback()
def _options(version: Version = False) -> None:
    """Options that come before a command."""


def main() -> None:
    run_command(app)
