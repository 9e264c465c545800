"""``tada-sim deal``."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tada.runtime.console import console
from tada.runtime.errors import TadaError, did_you_mean

if TYPE_CHECKING:
    from tada.data import Sample


_SOURCE_SHARE = 0.25
_MARK = "# Written by tada-sim deal.\n"


def deal(
    data: Annotated[Path, typer.Argument(help="A labelled folder or table.")],
    out: Annotated[Path, typer.Option(help="The folder for the scenario and its tables.")],
    source: Annotated[
        Path | None, typer.Option(help="The source's data. Default: a quarter of DATA's patients.")
    ] = None,
    new: Annotated[
        list[str] | None, typer.Option(help="A class that the source lacks. Can be repeated.")
    ] = None,
    sites: Annotated[int | None, typer.Option(help="How many sites. Default: 3.")] = None,
    shots: Annotated[
        int | None, typer.Option(help="Labelled images per class and site. Default: 10.")
    ] = None,
    share: Annotated[float | None, typer.Option(help="The labelled share, such as 0.01.")] = None,
    concentration: Annotated[
        float | None, typer.Option(help="Make the class mixes uneven; 0.5 is very uneven.")
    ] = None,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    overrides: Annotated[
        list[str] | None, typer.Option("--set", help="Any other key, such as columns.label=dx.")
    ] = None,
) -> None:
    """Deal a labelled set out to simulated sites, and write a scenario for them."""
    import numpy as np
    import yaml

    from tada.data import DataSettings, Scale, read_samples
    from tada.runtime.files import write_whole
    from tada.runtime.settings import validate
    from tada_sim import deal as dealing

    options = {"sites": sites, "shots": shots, "share": share, "concentration": concentration}
    values = {"data": data} | {key: value for key, value in options.items() if value is not None}
    plan = validate(dealing.Deal, values, overrides or (), place="tada-sim deal")
    _check_free(out)
    rng, scale = np.random.default_rng(seed), Scale(None, plan.mpp)
    if source:
        held = read_samples(DataSettings(data=source), scale=scale)
        samples = read_samples(plan, known=sorted(_classes(held)), scale=scale)
    else:
        samples = read_samples(plan, scale=scale)
        held, _ = dealing.set_aside((s for s in samples if s.split == "train"), _SOURCE_SHARE, rng)
    lacking = _named(new or [], _classes(samples))
    held = [s for s in held if s.split == "train" and s.label and s.label not in lacking]
    if len(anchors := _classes(held)) < 2:
        raise TadaError(
            f"{source or data} leaves the source {len(anchors)} labelled classes, and it needs two."
        )
    taken = set() if source else {sample.patient for sample in held}
    samples = [sample for sample in samples if sample.patient not in taken]
    entries = dealing.deal(samples, plan, out, rng, anchors=anchors)
    dealing.write_table(out / "source.csv", held)
    scenario = {
        "name": data.absolute().stem,
        "source": {"data": "source.csv", "classes": sorted(anchors)},
        "sites": [entry | {"data": entry["data"].name} for entry in entries],
    }
    text = yaml.safe_dump(scenario, sort_keys=False, allow_unicode=True, default_flow_style=None)
    write_whole(out / "scenario.yaml", _MARK + text)
    console.print(f"{len(held):,} images for the source, {len(samples):,} for {plan.sites} sites.")
    console.print(f"Run it with: tada-sim run {out / 'scenario.yaml'} --out {out / 'run'}")


def _classes(samples: list[Sample]) -> set[str]:
    return {sample.label for sample in samples if sample.label}


def _named(names: list[str], classes: set[str]) -> set[str]:
    from tada.data.taxonomy import class_key

    spellings = {class_key(name): name for name in classes}
    for name in names:
        if class_key(name) not in spellings:
            raise TadaError(f'--new: the data has no class "{name}".{did_you_mean(name, classes)}')
    return {spellings[class_key(name)] for name in names}


def _check_free(out: Path) -> None:
    """Overwrite an earlier deal, and nothing else."""
    scenario = out / "scenario.yaml"
    if scenario.is_file() and scenario.read_bytes().startswith(_MARK.encode()):
        return
    for name in ("scenario.yaml", "source.csv", "truth.csv", "site-*.csv"):
        if found := next(out.glob(name), None):
            raise TadaError(f"{found} exists and would be overwritten. Choose another --out.")
