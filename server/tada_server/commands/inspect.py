"""``tada-server inspect``."""

import json
import math
from pathlib import Path
from typing import Annotated

import typer

from tada.runtime.console import console
from tada.runtime.errors import TadaError
from tada.runtime.wording import counted

_MOST_LISTED = 20


def inspect(
    target: Annotated[Path, typer.Argument(help="A federation's folder, or a package file.")],
    tensors: Annotated[
        bool, typer.Option("--tensors", help="List every tensor of large parts too.")
    ] = False,
) -> None:
    """List exactly what a source package holds, and so what every site gets."""
    from tada.adaptation.task import task_for
    from tada.package.file import Package
    from tada_server.rounds.checkpoint import PACKAGE

    path = target / PACKAGE if target.is_dir() else target
    if not path.exists():
        raise TadaError(f"{path} does not exist. `tada-server prepare` writes the package.")
    package = Package.load(path)
    console.print(f"{path}: {path.stat().st_size:,} bytes, SHA-256 {package.digest}")
    for part, description, shapes in package.contents(task_for(package.info.task).parts):
        values = sum(map(math.prod, shapes.values()))
        size = f"{counted(len(shapes), 'tensor')}, {counted(values, 'value')}"
        console.print(f"\n{part}: {description} ({size})")
        if tensors or len(shapes) <= _MOST_LISTED:
            for name, shape in shapes.items():
                console.print(f"  {part}/{name}  {' x '.join(map(str, shape)) or 1}")
    if named := package.info.named_weights:
        console.print(f"\nOf {counted(len(named), 'tensor')} of the backbone it has only digests.")
    console.print("\nheader:")
    # These two only list the backbone's tensors.
    lists = {"blocks", "named_weights"}
    header = package.info.model_dump(mode="json", exclude=None if tensors else lists)
    for key, value in header.items():
        console.print(f"  {key}: {json.dumps(value, ensure_ascii=False)}")
