"""The scenarios beside the project, and results that are kept as soon as they are measured."""

import csv
import json
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tada.runtime.files import write_whole

SHARED = Path(__file__).resolve().parents[2] / "shared"
MAKE = SHARED / "scenarios" / "make.py"
REAL = ("blood", "tb", "glaucoma", "retina", "grades")
SIMULATED = ("skin", "colon", "lung", "slides", "stain")
NAMES = REAL + SIMULATED
FIVE_LABELS = tuple(f"{name}+5" for name in REAL[:4])
DATA_SETS = {"grades": "retina", "slides": "colon", "stain": "colon", "lung": "colon"}
"""Scenarios that share images with another."""


def make_scenario(name: str, seed: int, folder: Path, shots: int | None = None) -> Path:
    """Write a scenario into ``folder``, and return its file."""
    options = [f"--seed={seed}", f"--out={folder}", *[f"--shots={shots}"] * (shots is not None)]
    subprocess.run([sys.executable, MAKE, name, *options], check=True, stdout=subprocess.DEVNULL)
    return folder / "scenario.yaml"


def read_csv(path: Path) -> list[dict[str, str]]:
    with path.open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def kept(path: Path, measure: Callable[[], Any]) -> Any:
    """The result in ``path``, measured first if it is not there."""
    if not path.exists():
        write_whole(path, json.dumps(measure()))
    return json.loads(path.read_text())
