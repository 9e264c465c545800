"""Drawn tiles that look a little like stained tissue, for the demo and the tests.

No patient is behind them, and a score on them says nothing about real images.
"""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from PIL import Image, ImageDraw, ImageFilter

from tada.data.tables.spreadsheet import write_csv

SOURCE_CLASSES = ("fat", "stroma", "tumour")
NEW_CLASS = "mucus"
CLASSES = (*SOURCE_CLASSES, NEW_CLASS)

_CANVAS = 128
_TILES_PER_PATIENT = 2


@dataclass(frozen=True)
class Stain:
    """A laboratory's look: the optical density of each dye in red, green and blue, and focus."""

    haematoxylin: tuple[float, float, float] = (1.10, 1.35, 0.55)
    eosin: tuple[float, float, float] = (0.12, 0.95, 0.45)
    blur: float = 0.6


SOURCE_STAIN = Stain()
SITE_STAINS = {
    "site-1": Stain((0.80, 0.95, 0.40), (0.10, 0.62, 0.30), 0.8),
    "site-2": Stain((1.35, 1.50, 0.55), (0.32, 1.05, 0.42), 0.6),
    "site-3": Stain((0.95, 1.25, 0.70), (0.10, 0.85, 0.62), 1.2),
}


@dataclass(frozen=True)
class _Tissue:
    """What a class is drawn from. Dye levels run from 0 to 255, and sizes are in pixels."""

    haematoxylin: int
    eosin: int
    nuclei: int
    nucleus_radius: float
    fibres: int = 0
    vacuoles: int = 0


_TISSUES = {
    "fat": _Tissue(haematoxylin=5, eosin=110, nuclei=5, nucleus_radius=2, vacuoles=16),
    "stroma": _Tissue(haematoxylin=8, eosin=150, nuclei=14, nucleus_radius=2.2, fibres=45),
    "tumour": _Tissue(haematoxylin=45, eosin=120, nuclei=60, nucleus_radius=5),
    "mucus": _Tissue(haematoxylin=75, eosin=15, nuclei=6, nucleus_radius=3, fibres=14),
}


def tile(
    label: str, rng: np.random.Generator, stain: Stain = SOURCE_STAIN, size: int = 64
) -> Image.Image:
    """Draw a tile of one of :data:`CLASSES` as two layers of dye, and shine light through them."""
    tissue = _TISSUES[label]
    layers = [
        Image.new("L", (_CANVAS, _CANVAS), dye) for dye in (tissue.haematoxylin, tissue.eosin)
    ]
    haematoxylin, eosin = (ImageDraw.Draw(layer) for layer in layers)

    across, (slope, phase) = np.arange(0, _CANVAS + 8, 8), rng.uniform(-0.6, 0.6, 2)
    for start in rng.uniform(-40, _CANVAS + 40, tissue.fibres):
        wave = start + slope * across + 4 * np.sin(across / 11 + 5 * phase + rng.normal(0, 0.4))
        level = int(tissue.eosin + rng.uniform(-15, 75))
        eosin.line(np.c_[across, wave].ravel().tolist(), level, int(rng.integers(1, 4)))
    for x, y in rng.uniform(0, _CANVAS, (tissue.vacuoles, 2)):
        eosin.circle((x, y), rng.uniform(14, 26), fill=6, outline=tissue.eosin, width=2)
    for x, y in rng.uniform(0, _CANVAS, (rng.poisson(tissue.nuclei), 2)):
        width, height = tissue.nucleus_radius * rng.uniform(0.7, 1.4, 2)
        box = (x - width, y - height, x + width, y + height)
        haematoxylin.ellipse(box, fill=int(rng.uniform(140, 220)), outline=230)

    pixels = np.rot90(shine(layers, stain, rng), int(rng.integers(4)))
    return Image.fromarray(pixels).resize((size, size), Image.Resampling.LANCZOS)


def shine(layers: Sequence[Image.Image], stain: Stain, rng: np.random.Generator) -> np.ndarray:
    """``(height, width, 3)`` bytes: light through a layer of haematoxylin and one of eosin."""
    focus = ImageFilter.GaussianBlur(stain.blur)
    dyes = np.dstack([np.asarray(layer.filter(focus)) for layer in layers])
    density = (dyes / 255 * rng.uniform(0.85, 1.15, 2)) @ [stain.haematoxylin, stain.eosin]
    light = 248 * np.exp(-density) + rng.normal(0, 3, density.shape)
    return light.clip(0, 255).astype(np.uint8)


def write_folder(
    folder: Path,
    counts: Mapping[str, int],
    *,
    labelled: int | None = None,
    stain: Stain = SOURCE_STAIN,
    seed: int = 0,
    size: int = 64,
) -> dict[Path, str]:
    """Write a subfolder for each class, and return the true class of every file.

    Args:
        labelled: Tiles of each class past this number go to ``unlabelled/``.
    """
    rng = np.random.default_rng(seed)
    truth: dict[Path, str] = {}
    for label, count in counts.items():
        for index in range(count):
            subfolder = label if labelled is None or index < labelled else "unlabelled"
            path = folder / subfolder / f"synthetic-{len(truth):04}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            tile(label, rng, stain, size).save(path)
            truth[path] = label
    return truth


def write_scenario(
    folder: Path,
    settings: Mapping[str, Any] | None = None,
    *,
    train: int = 24,
    test: int = 8,
    labelled: int = 10,
    seed: int = 0,
    size: int = 64,
) -> Path:
    """Write a source and three differently stained sites, and return the scenario file.

    Every site has all of :data:`CLASSES`. The first two have labels for the new class only,
    and the third has none, so it can learn that class only from the others.

    Args:
        settings: Further keys of the scenario, such as ``model`` and ``rounds``.
        train: Training tiles of each class, at the source and at each site.
        test: Test tiles of each class at each site.
        labelled: Training tiles of the new class that have a label, at each of the two sites.
    """
    rng = np.random.default_rng(seed)

    def write_table(name: str, stain: Stain, rows: list[tuple[str, bool, str]]) -> None:
        (folder / name).mkdir(parents=True, exist_ok=True)
        table = []
        for index, (label, told, split) in enumerate(rows):
            path = f"{name}/synthetic-{index:04}.png"
            tile(label, rng, stain, size).save(folder / path)
            patient = f"{name}-{split}-{index // _TILES_PER_PATIENT}"
            table.append([path, label if told else "", patient, split])
        write_csv(folder / f"{name}.csv", ["path", "label", "patient", "split"], table)

    source = [(label, True, "train") for label in SOURCE_CLASSES for _ in range(train)]
    write_table("source", SOURCE_STAIN, source)
    for (name, stain), labels in zip(SITE_STAINS.items(), (labelled, labelled, 0), strict=True):
        rows = [(c, c == NEW_CLASS and i < labels, "train") for c in CLASSES for i in range(train)]
        write_table(name, stain, rows + [(c, True, "test") for c in CLASSES for _ in range(test)])

    values = {"name": "synthetic tiles", **(settings or {})}
    return write_scenario_file(folder, values, site={"classes": [NEW_CLASS]})


def write_scenario_file(
    folder: Path,
    settings: Mapping[str, Any],
    source: Mapping[str, Any] = {},
    site: Mapping[str, Any] = {},
) -> Path:
    """The scenario of ``source.csv`` and a table for each site, with further keys for those."""
    scenario = {
        "name": settings["name"],
        "source": {"data": "source.csv", **source},
        "sites": [{"name": name, "data": f"{name}.csv", **deepcopy(site)} for name in SITE_STAINS],
        **settings,
    }
    path = folder / "scenario.yaml"
    path.write_text(yaml.safe_dump(scenario, sort_keys=False), encoding="utf-8")
    return path
