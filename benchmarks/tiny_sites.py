"""Synthetic scenarios of any size, with a backbone so small that all else shows."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from PIL import Image

from tada.data import synthetic
from tada.data.tables.spreadsheet import write_csv

SIDE = 32
TINY_MODEL = {"backbone": "test_vit", "pretrained": False, "size": SIDE}
LABELLED = 10
COLUMNS = ("path", "label", "patient", "split")
_DRAWN = 32
"""Tiles of each class that are drawn. The rest are these with noise, which is far quicker."""


def write_sites(
    folder: Path, *, sites: int, images: int, source: int = 240, **settings: Any
) -> Path:
    """Write a scenario whose sites have so many ``images`` each, and ten labels of a new class."""
    rng = np.random.default_rng(0)
    drawn = _draw(synthetic.SOURCE_CLASSES, synthetic.SOURCE_STAIN, rng)
    rows = [(path, label, path, "train") for path, label in _tiles(folder, "source", source, drawn)]
    write_csv(folder / "source.csv", COLUMNS, rows)
    drawn = _draw(synthetic.CLASSES, synthetic.SITE_STAINS["site-1"], rng)
    names = [f"site-{number}" for number in range(1, sites + 1)]
    for name in names:
        rows = []
        for index, (path, label) in enumerate(_tiles(folder, name, images, drawn)):
            test = index >= 0.75 * images
            told = test or (label == synthetic.NEW_CLASS and index < LABELLED * len(drawn))
            rows.append((path, label if told else "", path, "test" if test else "train"))
        write_csv(folder / f"{name}.csv", COLUMNS, rows)
    scenario = {
        "name": "synthetic tiles",
        "source": {"data": "source.csv"},
        "classes": [synthetic.NEW_CLASS],
        "sites": [{"name": name, "data": f"{name}.csv"} for name in names],
        "model": TINY_MODEL,
    }
    (folder / "scenario.yaml").write_text(yaml.safe_dump(scenario | settings))
    return folder / "scenario.yaml"


def _draw(
    classes: tuple[str, ...], stain: synthetic.Stain, rng: np.random.Generator
) -> dict[str, list[np.ndarray]]:
    return {
        label: [np.asarray(synthetic.tile(label, rng, stain, SIDE)) for _ in range(_DRAWN)]
        for label in classes
    }


def _tiles(
    folder: Path, name: str, count: int, drawn: Mapping[str, list[np.ndarray]]
) -> Iterator[tuple[str, str]]:
    """Write tiles of each class in turn, and yield their paths and classes."""
    (folder / name).mkdir(parents=True, exist_ok=True)
    rng, classes = np.random.default_rng(list(name.encode())), list(drawn)
    for index in range(count):
        label, path = classes[index % len(classes)], f"{name}/synthetic-{index:07}.png"
        pixels = drawn[label][rng.integers(_DRAWN)] + rng.integers(-12, 13, (SIDE, SIDE, 3))
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / path, compress_level=0)
        yield path, label
