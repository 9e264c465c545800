"""Drawn fields of nuclei with their masks, for trying the task out and for the tests.

No patient is behind them, and a score on them says nothing about real images.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from tada.data.masks.instances import Nuclei
from tada.data.synthetic import SITE_STAINS, SOURCE_STAIN, Stain, shine, write_scenario_file
from tada.data.tables.spreadsheet import write_csv


class _Look(NamedTuple):
    """Half the length and breadth in pixels, and the dye from 0 to 255."""

    length: float
    breadth: float
    haematoxylin: int


_LOOKS = {
    "epithelial": _Look(9, 7.5, 125),
    "inflammatory": _Look(4.8, 4.5, 240),
    "spindle": _Look(11, 3.2, 175),
}
CLASSES = tuple(_LOOKS)
TAXONOMY = {"non-epithelial": list(CLASSES[1:])}
SMALL = {
    "model": {"backbone": "test_resnet", "pretrained": False, "mpp": 0.5},
    "nuclei": {"stages": 3, "width": 8, "crop": 64, "source_steps": 150},
    "rounds": 2,
}
"""Settings for a network that needs no download, and trains in seconds."""

_PIXELS_FOR_EACH = 450


def field(
    rng: np.random.Generator, shape: tuple[int, int] = (96, 96), stain: Stain = SOURCE_STAIN
) -> tuple[Image.Image, Nuclei]:
    """Draw nuclei of all :data:`CLASSES`. Some touch, and some are cut by the border."""
    instances, dye = np.zeros(shape, np.int32), np.full(shape, 12.0)
    labels: list[str] = []
    for y, x in rng.uniform(0, shape, (shape[0] * shape[1] // _PIXELS_FOR_EACH, 2)):
        look = _LOOKS[label := CLASSES[rng.integers(len(CLASSES))]]
        top, left = max(int(y) - 14, 0), max(int(x) - 14, 0)
        box = np.s_[top : int(y) + 15, left : int(x) + 15]
        rows, columns = np.indices(instances[box].shape)
        turned = (columns + left - x + 1j * (rows + top - y)) * np.exp(1j * rng.uniform(0, np.pi))
        size = rng.uniform(0.85, 1.15)
        depth = np.hypot(turned.real / look.length, turned.imag / look.breadth) / size
        if not instances[box][depth < 0.8].any():
            labels.append(label)
            own = (depth < 1) & (instances[box] == 0)
            instances[box][own] = len(labels)
            dye[box][own] = look.haematoxylin * (1 - 0.3 * depth[own] ** 6) * rng.uniform(0.9, 1.05)
    haematoxylin = Image.fromarray((dye + rng.normal(0, 8, shape)).clip(0, 255).astype(np.uint8))
    clouds = Image.fromarray(rng.integers(50, 140, np.array(shape) // 12 + 2, np.uint8))
    eosin = clouds.resize(shape[::-1], Image.Resampling.BICUBIC)
    return Image.fromarray(shine([haematoxylin, eosin], stain, rng)), Nuclei.of(instances, labels)


def write_scenario(
    folder: Path | str,
    settings: Mapping[str, Any] | None = None,
    *,
    small: bool = False,
    train: int = 12,
    test: int = 6,
    shots: int = 10,
    seed: int = 0,
    size: int = 96,
) -> Path:
    """Write a source and three differently stained sites, and return the scenario file.

    The source knows only epithelial and non-epithelial nuclei. The first two sites annotate a few
    of each new class, and the third none, so it can learn them only from the others.

    Args:
        settings: Further keys of the scenario, such as ``model`` and ``rounds``.
        small: Start from the settings :data:`SMALL`.
        train, test: Fields at each site, each of a patient of its own. The source has twice
            ``train``.
        shots: Annotated nuclei of each new class, at most one of a class in a field.
    """
    folder, rng = Path(folder), np.random.default_rng(seed)

    def write_table(name: str, stain: Stain, splits: Sequence[str], partial: int | None) -> None:
        (folder / name).mkdir(parents=True, exist_ok=True)
        rows = []
        for index, split in enumerate(splits):
            image, nuclei = field(rng, (size, size), stain)
            files = [f"{name}/synthetic-{index:03}{end}.png" for end in ("", "-ids", "-classes")]
            complete = partial is None or split == "test"
            if partial is not None and split == "train":
                nuclei = nuclei.only(_one_of_each_new_class(nuclei) & (index < partial))
            image.save(folder / files[0])
            if nuclei.count:
                Image.fromarray(nuclei.instances.astype(np.uint16)).save(folder / files[1])
                classes = nuclei.class_map(CLASSES) + 1
                Image.fromarray(classes.astype(np.uint8)).save(folder / files[2])
            masks = [*files[1:], str(complete).lower()] if nuclei.count else [""] * 3
            rows.append([files[0], *masks, f"{name}-{index}", split])
        header = ["path", "instances", "classes", "complete", "patient", "split"]
        write_csv(folder / f"{name}.csv", header, rows)

    write_table("source", SOURCE_STAIN, ["train"] * 2 * train, None)
    for (name, stain), annotated in zip(SITE_STAINS.items(), (shots, shots, 0), strict=True):
        write_table(name, stain, ["train"] * train + ["test"] * test, annotated)
    coarse = {1: "epithelial", 2: "non-epithelial", 3: "non-epithelial"}
    basics = {"name": "synthetic nuclei", "task": "nuclei", "taxonomy": TAXONOMY}
    return write_scenario_file(
        folder,
        {**basics, **(SMALL if small else {}), **(settings or {})},
        source={"class_numbers": coarse},
        site={"class_numbers": dict(enumerate(CLASSES, 1))},
    )


def _one_of_each_new_class(nuclei: Nuclei) -> np.ndarray:
    """The largest, which the border has not cut."""
    kinds, chosen = nuclei.positions(CLASSES), np.zeros(nuclei.count, bool)
    for kind in set(kinds.tolist()) - {0}:
        chosen[np.argmax(nuclei.areas * (kinds == kind))] = True
    return chosen
