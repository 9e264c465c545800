"""``requirements.lock`` against ``pyproject.toml``. ``make lock`` brings it up to date."""

import tomllib
from itertools import chain
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
LINES = (ROOT / "requirements.lock").read_text().splitlines()
PINS = [Requirement(line) for line in LINES if not line.startswith("#")]


def test_the_lock_holds_only_versions_and_no_address():
    assert all([part.operator for part in pin.specifier] == ["=="] for pin in PINS)
    assert not any("/" in line for line in LINES)


def test_every_library_is_locked_within_its_range():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    listed = chain(project["dependencies"], *project["optional-dependencies"].values())
    for wanted in (each for each in map(Requirement, listed) if each.name != project["name"]):
        pins = [pin for pin in PINS if pin.name == canonicalize_name(wanted.name)]
        assert pins, wanted
        assert all(part.version in wanted.specifier for pin in pins for part in pin.specifier), pins
