"""What the three programs' command lines have in common."""

from collections.abc import Callable
from importlib.metadata import version
from typing import Annotated

import typer

from tada.runtime.console import console


def program(*commands: Callable[..., None], help: str) -> typer.Typer:
    """A program whose help lists these commands, in this order."""
    app = typer.Typer(
        help=help, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False
    )
    for command in commands:
        app.command()(command)
    return app


def _show_version(asked: bool) -> None:
    if asked:
        console.print(version("tada"))
        raise typer.Exit


Version = Annotated[
    bool, typer.Option("--version", help="Show the release.", callback=_show_version)
]
Overrides = Annotated[
    list[str] | None, typer.Option("--set", help="Override a setting, as key=value.")
]
FirstSettings = Annotated[
    list[str] | None, typer.Option("--set", help="A setting for config.yaml, as key=value.")
]
