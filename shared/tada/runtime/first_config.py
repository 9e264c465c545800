"""The ``config.yaml`` that ``init`` writes: the given settings, then the defaults as comments."""

import re
from collections.abc import Iterable
from pathlib import Path
from textwrap import indent
from typing import Any

import yaml

from tada.runtime.files import write_whole
from tada.runtime.settings import Settings


def write_first_config(path: Path, settings: Settings, typed: Iterable[str]) -> None:
    """Write the keys in ``typed``, each alone or as ``key=value``.

    What a method's preset filled in stays a comment, so that it follows a change of method.
    """
    keys = {re.split("[.=]", text)[0].strip() for text in typed}
    given = settings.model_dump(mode="json", exclude_unset=True)
    given = {key: value for key, value in given.items() if key in keys}
    defaults = {
        key: value
        for key, value in settings.model_dump(mode="json").items()
        if key not in given and key != "cache"
    }
    hint = "\n# The other settings, with their defaults:\n"
    write_whole(path, _as_yaml(given) + hint + indent(_as_yaml(defaults), "# "))


def _as_yaml(values: dict[str, Any]) -> str:
    return yaml.safe_dump(values, sort_keys=False, allow_unicode=True, width=10_000)
