"""``tada-server inspect``."""

from pathlib import Path
from typing import Annotated

import typer

from tada.console import console
from tada.errors import TadaError

app = typer.Typer()


@app.command()
def inspect(
    target: Annotated[Path, typer.Argument(help="A federation's folder, or a package file.")],
    tensors: Annotated[
        bool, typer.Option("--tensors", help="List every tensor of large parts too.")
    ] = False,
) -> None:
    """List exactly what a source package holds, and so what every site gets."""
    from tada.package import Package

    from tada_server.checkpoint import PACKAGE

    path = target / PACKAGE if target.is_dir() else target
    if not path.exists():
        raise TadaError(f"{path} does not exist. `tada-server prepare` writes the package.")
    package = Package.load(path)
    console.print(f"{path}: {path.stat().st_size:,} bytes, SHA-256 {package.digest}")
