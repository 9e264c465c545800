"""Data that a command is given, as opposed to the site's own."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from tada.adaptation.task import task_for
from tada.data import DataSettings, Sample
from tada.data.bit_depth import recorded_levels
from tada.data.copies import clashing_copies
from tada.data.taxonomy import class_key
from tada.runtime.console import notices
from tada.runtime.errors import TadaError
from tada.runtime.settings import validate
from tada.runtime.wording import counted
from tada_client.config import SiteConfig

if TYPE_CHECKING:
    from tada.adaptation.site_model import SiteModel

_OF_ONE_DATA_SET = {"columns", "sheet", "images", "where"}


def settings_for(
    config: SiteConfig,
    folder: Path,
    data: Path,
    given: Mapping[str, float | None] = {},
    overrides: Sequence[str] = (),
) -> DataSettings:
    """The site's scales and class names hold for any data; its columns only for its own table."""
    keys, own = set(DataSettings.model_fields), is_own(config, data)
    values = config.model_dump(include=keys if own else keys - _OF_ONE_DATA_SET)
    values["pixel_range"] = config.pixel_range or recorded_levels(folder)
    if not own:  # Other data need not have every label that the site's settings list.
        values["classes"] += (*config.ignore, *chain(*config.synonyms.values()))
    values |= {"data": data} | {key: value for key, value in given.items() if value is not None}
    return validate(DataSettings, values, overrides, place="tada-client")


def is_own(config: SiteConfig, data: Path) -> bool:
    return data.resolve() == config.data.resolve()


def read_for(
    model: "SiteModel", settings: DataSettings, config: SiteConfig, folder: Path
) -> list[Sample]:
    """The data with its labels, spelled and tiled as the model has it."""
    return task_for(model.package.info.task).read(
        settings,
        known=(*model.package.taxonomy.known, *model.classes),
        scale=model.preprocessing.scale,
        site=folder if is_own(config, settings.data) else None,
    )


def own_samples(model: "SiteModel", config: SiteConfig, folder: Path) -> list[Sample]:
    """The site's data; or none, with a warning, where that can no longer be read."""
    try:
        return read_for(model, config, config, folder)
    except TadaError as error:
        notices.print(f"Warning: images that the model has learned from cannot be told. {error}")
        return []


def unlearned(samples: Sequence[Sample], own: Sequence[Sample]) -> list[Sample]:
    """The samples that are not, under any name, labelled training images of the site's ``own``."""
    taught = [replace(s, label=None) for s in own if s.split == "train" and (s.label or s.masks)]
    tried = [replace(sample, split="test") for sample in samples]
    learned = {id(sample) for copies in clashing_copies(taught + tried) for sample in copies}
    kept = [sample for sample, test in zip(samples, tried, strict=True) if id(test) not in learned]
    if kept and len(kept) < len(samples):
        left_out = counted(len(samples) - len(kept), "image")
        notices.print(f"Left out: {left_out} whose labels the model has learned from.")
    patients = {class_key(sample.patient) for sample in taught if sample.patient_known}
    if shared := patients.intersection(class_key(s.patient) for s in kept if s.patient_known):
        notices.print(
            f"Warning: the model has learned from other images of {counted(len(shared), 'patient')}"
            f" with the same id, such as {min(shared)}. If these are the same people, the figures "
            "are too good."
        )
    return kept
