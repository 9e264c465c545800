"""The source's preparation, which neither side's time includes."""

from collections.abc import Sequence
from pathlib import Path

import torch
import torch.nn.functional as F

from fedavg.images import samples_of
from fedavg.plan import Plan
from tada.package.file import Package
from tada.tasks.preparing import prepare
from tada_sim.folders import source_samples
from tada_sim.scenario import load_scenario


def prepare_package(scenario: Path, seed: int, out: Path, overrides: Sequence[str] = ()) -> Package:
    settings = load_scenario(scenario, seed=seed, overrides=overrides)
    cache = scenario.parent / "source-cache"
    return prepare(source_samples(settings), settings.recipe(), out, cache=cache)


def prepare_plan(scenario: Path, seed: int) -> Plan:
    """FLARE starts from TADA's source model without its noise, and zeros for new classes."""
    (folder := scenario.parent / "flare").mkdir()
    package = prepare_package(scenario, seed, folder / "package.safetensors", ["package.noise=0"])
    tables = {site.name: str(site.data) for site in load_scenario(scenario).sites}
    samples = [sample for table in tables.values() for sample in samples_of(table)]
    labels = {sample.label for sample in samples if sample.label and sample.split == "train"}
    known = list(package.taxonomy.source)
    new = sorted(labels - set(known))
    unlabelled = [position for position, name in enumerate(known) if name not in labels]
    plan = Plan(str(folder), tables, known + new, unlabelled)

    arrays = package.part("features") | package.part("head")
    head = {name: torch.tensor(array) for name, array in arrays.items()}
    head["weight"] = F.pad(head["weight"], (0, 0, 0, len(new)))
    head["bias"] = F.pad(head["bias"], (0, len(new)))
    torch.save(head, plan.head)
    return plan
