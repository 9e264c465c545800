"""CoNSeP's patches as a source and three simulated sites, for benchmarks/nuclei.py."""

import csv
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from data_sets import DATA, read_csv
from PIL import Image

from tada.tasks.nuclei.stain import scaled

FOLDER = DATA / "nuclei"
CLASSES = {1: "other", 2: "inflammatory", 3: "epithelial", 4: "spindle"}
PARTS = {number: name for number, name in CLASSES.items() if name != "epithelial"}
FIELDS, HELD_OUT, SHOTS = 9, 2, 10

STRENGTHS = np.array([[0.55, 1.35], [1.45, 0.6], [0.55, 0.55]])
"""Each site's haematoxylin and eosin, as in the classification scenario `stain`."""

Patch = dict[str, str]


def write_scenarios(out: Path, seed: int, strengths: np.ndarray = STRENGTHS) -> tuple[Path, Path]:
    """The scenario with ten annotated nuclei for each new class, and the one with all of them."""
    rng = np.random.default_rng(seed)
    _write_table(out / "source.csv", (_row(p, "train") for p in patches() if p["origin"] == "test"))
    for site, (train, test) in enumerate(deal(rng)):
        shots, few, every = draw_shots(train, rng), [], []
        for index, patch in enumerate(train + test):
            row = _row(patch, "train" if index < len(train) else "test")
            row["path"] = _save(scaled(read(patch["path"]), strengths[site]), out / patch["path"])
            every.append(row)
            if index in shots:
                instances = read(patch["instances"])
                kept = instances * np.isin(instances, shots[index])
                row = row | {"instances": _save(kept, out / patch["instances"])}
            elif index < len(train):
                row = row | {"instances": "", "classes": ""}
            few.append(row)
        _write_table(out / f"few-{site + 1}.csv", few)
        _write_table(out / f"all-{site + 1}.csv", every)
    return _scenario(out, "few", seed, {}), _scenario(out, "all", seed, {"complete": True})


def patches() -> list[Patch]:
    return read_csv(FOLDER / "index.csv")


def read(name: str) -> np.ndarray:
    return np.array(Image.open(FOLDER / name))


def deal(rng: np.random.Generator) -> list[tuple[list[Patch], list[Patch]]]:
    """Each site's training and test patches. Patches of a field overlap, so fields stay whole."""
    free = [patch for patch in patches() if patch["origin"] != "test"]
    fields = rng.permutation(sorted({patch["patient"] for patch in free})).reshape(-1, FIELDS)
    return [
        (
            [patch for patch in free if patch["patient"] in own[HELD_OUT:]],
            [patch for patch in free if patch["patient"] in own[:HELD_OUT]],
        )
        for own in fields
    ]


def draw_shots(train: list[Patch], rng: np.random.Generator) -> dict[int, list[int]]:
    """By patch, the numbers of nuclei drawn at random from those that its edge does not cut."""
    whole: dict[int, list[tuple[int, int]]] = {kind: [] for kind in CLASSES}
    for index, patch in enumerate(train):
        instances, classes = read(patch["instances"]), read(patch["classes"])
        edge = {0, *instances[[0, -1]].ravel(), *instances[:, [0, -1]].ravel()}
        for number, first in zip(*np.unique(instances, return_index=True), strict=True):
            if number not in edge:
                whole[classes.flat[first]].append((index, number))
    shots: dict[int, list[int]] = {}
    for kind in PARTS:
        for index, number in rng.permutation(whole[kind])[:SHOTS]:
            shots.setdefault(int(index), []).append(int(number))
    return shots


def _row(patch: Patch, split: str) -> Patch:
    files = {key: str(FOLDER / patch[key]) for key in ("path", "instances", "classes")}
    return files | {"patient": patch["patient"], "split": split}


def _save(array: np.ndarray, path: Path) -> str:
    path = path.absolute().with_suffix(".png")
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(array).save(path, compress_level=1)
    return str(path)


def _write_table(path: Path, rows: Iterable[Patch]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, ("path", "instances", "classes", "patient", "split"))
        writer.writeheader()
        writer.writerows(rows)


def _scenario(out: Path, name: str, seed: int, site_keys: dict[str, Any]) -> Path:
    coarse = CLASSES | dict.fromkeys(PARTS, "non-epithelial")
    scenario = {
        "name": f"nuclei-{name}",
        "task": "nuclei",
        "seed": seed,
        "source": {"data": "source.csv", "class_numbers": coarse},
        "taxonomy": {"non-epithelial": sorted(PARTS.values())},
        "privacy": {"min_patients": 1},
        "package": {"min_patients": 1, "min_statistics_patients": 1, "patients_per_rank": 1},
        "sites": [
            {"name": f"site-{n}", "data": f"{name}-{n}.csv", "class_numbers": dict(CLASSES)}
            | site_keys
            for n in range(1, len(STRENGTHS) + 1)
        ],
    }
    (out / f"{name}.yaml").write_text(yaml.safe_dump(scenario, sort_keys=False))
    return out / f"{name}.yaml"
