"""The settings that take effect only when a package is prepared, and so cannot change after it."""

from pathlib import Path
from typing import Any

from tada.recipe import TASKS, Recipe
from tada.runtime.errors import TadaError
from tada.runtime.files import Format

_FORMAT = Format("package settings", 1)
_SECTIONS = {"taxonomy", "model", "package", "task_options"}


def preparing_settings(recipe: Recipe, *, given: bool = False) -> dict[str, Any]:
    """These settings by their dotted keys; with ``given``, only those that were written down."""
    sections = recipe.model_dump(mode="json", include=_SECTIONS, exclude_unset=given)
    values = {"taxonomy": sections.pop("taxonomy")} if "taxonomy" in sections else {}
    values |= {f"{name}.{key}": v for name, keys in sections.items() for key, v in keys.items()}
    if values.get("model.checkpoint"):  # The folder may have moved.
        values["model.checkpoint"] = Path(values["model.checkpoint"]).name
    if "model.backbone" in values:
        values["model.backbone"] = recipe.model.public_name
    at_sites = {"package.energy", *(f"{recipe.task}.{k}" for k in TASKS[recipe.task].site_options)}
    return {key: value for key, value in values.items() if key not in at_sites}


def record_settings(package: Path, settings: dict[str, Any]) -> None:
    """Keep what the package was prepared with, beside it. Sites are not sent this file."""
    _FORMAT.write_json(_record(package), {"settings": settings})


def recorded_settings(package: Path) -> dict[str, Any] | None:
    return _FORMAT.read_json(_record(package))["settings"] if _record(package).exists() else None


def refuse_changes(recipe: Recipe, prepared: dict[str, Any], package: Path, remedy: str) -> None:
    """Raise if ``recipe`` gives one of the ``prepared`` settings another value."""
    for key, value in preparing_settings(recipe, given=True).items():
        if value != prepared.get(key, value):
            raise TadaError(
                f"{package} was prepared with another {key}, which cannot change afterwards. "
                f"Leave that key as it was, or {remedy}."
            )


def _record(package: Path) -> Path:
    return package.with_name(f"{package.name}.settings.json")
