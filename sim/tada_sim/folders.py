"""Lays out a run: a federation folder and site folders like those of a deployment."""

from collections.abc import Sequence
from pathlib import Path
from shutil import copyfile, rmtree

import yaml

from tada.adaptation.task import task_for
from tada.data import Sample
from tada.federation.trust import Authority, Registry
from tada.federation.trust.signature import sign_package
from tada.package.file import Package
from tada.package.prepared_with import (
    preparing_settings,
    record_settings,
    recorded_settings,
    refuse_changes,
)
from tada.runtime.errors import TadaError
from tada.runtime.files import Format, replacing, write_whole
from tada_client.config import SiteSettings
from tada_client.outgoing.ledger import LEDGER
from tada_client.site.models import SHARED_PATH, Models
from tada_server.config import CoordinatorConfig
from tada_server.rounds.checkpoint import PACKAGE
from tada_server.rounds.shared_model import MODEL
from tada_sim.deal import site_entries
from tada_sim.scenario import Scenario

COORDINATOR = Path("coordinator")
SITES = Path("sites")
_MARK = COORDINATOR / "simulation.json"


def lay_out(scenario: Scenario, out: Path) -> tuple[CoordinatorConfig, list[Path]]:
    """Prepare the package and enrol the sites. Returns the settings, and the sites' config files.

    An earlier simulation in ``out`` is replaced. Its cache, labels and numbered models stay. None
    of them is in use, so that no simulated result depends on a comparison by test labels.
    """
    out = out.absolute()
    for site in scenario.sites:
        if not site.data.exists():
            raise TadaError(f'{site.data} does not exist. Check `data` of the site "{site.name}".')
    _claim(out)
    folder, cache = out / COORDINATOR, scenario.cache or out / "cache"
    package = _prepare(scenario, folder / PACKAGE, cache)
    authority = Authority.generate()
    authority.save(folder)
    sign_package(authority, folder / PACKAGE, package.digest)
    _remove(folder, "state", "sites.json", MODEL)
    _remove(out, "results.json", "report.html")
    configs = []
    for site in _site_settings(scenario, package, out):
        home = out / SITES / site.name
        _remove(home, "state", LEDGER, Models(home).current, SHARED_PATH)
        identity = authority.new_site(site.name)
        identity.save(home)
        Registry(folder).enroll(identity.member)
        configs.append(home / "config.yaml")
        write_whole(configs[-1], _site_config(scenario, site, cache))
    config = CoordinatorConfig(classes=scenario.classes, privacy=scenario.privacy)
    return config.model_copy(update=dict(scenario.recipe(), tracking=scenario.tracking)), configs


def source_samples(scenario: Scenario, known: Sequence[str] = ()) -> list[Sample] | None:
    source, scale = scenario.source, scenario.model.scale
    return task_for(scenario.task).read(source, known=known, scale=scale) if source else None


def _site_settings(scenario: Scenario, package: Package, out: Path) -> Sequence[SiteSettings]:
    if scenario.deal is None:
        return scenario.sites
    taxonomy, scale = package.taxonomy, package.preprocessing.scale
    dealt = site_entries(
        scenario.deal, out / "dealt", seed=scenario.seed, taxonomy=taxonomy, scale=scale
    )
    return [SiteSettings(**entry) for entry in dealt]


def _claim(out: Path) -> None:
    """A simulation replaces keys and ledgers, so it takes over only a folder that it made."""
    for name in (COORDINATOR, SITES):
        if (out / name).exists() and not (out / _MARK).exists():
            raise TadaError(f"{out / name} was not made by tada-sim. Choose another --out.")
    Format("simulation", 1).write_json(out / _MARK, {})


def _prepare(scenario: Scenario, path: Path, cache: Path) -> Package:
    if scenario.prepared:
        _check_prepared(scenario, Package.load(scenario.prepared))
        remedy = "leave out `prepared` to prepare anew"
        recorded = recorded_settings(scenario.prepared) or {}
        refuse_changes(scenario, recorded, scenario.prepared, remedy)
        with replacing(path) as draft:
            copyfile(scenario.prepared, draft)
        record_settings(path, recorded)
        return Package.load(path)

    from tada.tasks.preparing import prepare

    samples = source_samples(scenario)
    package = prepare(samples, scenario.recipe(), path, cache=cache, device=scenario.device)
    record_settings(path, preparing_settings(scenario))
    return package


def _check_prepared(scenario: Scenario, package: Package) -> None:
    """Refuse a setting that only preparing can apply, if the package itself shows another."""
    model, parts = scenario.model, package.taxonomy.parts.values()
    differs = {
        "taxonomy": scenario.taxonomy and set(scenario.taxonomy.values()) != set(parts),
        "package.epsilon": scenario.package.epsilon not in (None, package.info.epsilon),
        "model.backbone": "backbone" in model.model_fields_set
        and model.public_name != package.info.backbone,
        "model.size": model.size not in (None, package.preprocessing.size),
    }
    if scenario.task != package.info.task:
        raise TadaError(f"{scenario.prepared} needs `task: {package.info.task}` in the scenario.")
    if key := next((key for key in differs if differs[key]), None):
        raise TadaError(
            f"{scenario.prepared} was prepared with another {key}. "
            "Leave that key out, or leave out `prepared` to prepare anew."
        )


def _site_config(scenario: Scenario, site: SiteSettings, cache: Path) -> str:
    own = site.model_dump(mode="json", exclude_unset=True)
    privacy = scenario.privacy.model_dump(mode="json", exclude_unset=True) | own.get("privacy", {})
    if not scenario.model.ship_weights and scenario.model.local_weights:
        own.setdefault("weights", str(scenario.model.local_weights))
    config = {"name": site.name, **own, "device": scenario.device, "cache": str(cache)}
    return yaml.safe_dump(config | {"privacy": privacy}, sort_keys=False, allow_unicode=True)


def _remove(folder: Path, *names: str | Path) -> None:
    for path in (folder / name for name in names):
        if path.is_dir():
            rmtree(path)
        path.unlink(missing_ok=True)
