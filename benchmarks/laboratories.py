"""Three simulated laboratories, which each stain, focus and magnify H&E tiles in their own way."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from data_sets import Record
from filelock import FileLock
from PIL import Image, ImageFilter

from tada.runtime.files import digest_of, replacing

DYES = np.array([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11], [0.27, 0.57, 0.78]])
"""The optical densities of haematoxylin, eosin and DAB in red, green and blue."""


class Laboratory(NamedTuple):
    """The factor on each dye, the blur in pixels, and the part of a tile's side that is in view."""

    haematoxylin: float
    eosin: float
    blur: float = 0
    view: float = 1

    def image(self, original: Image.Image) -> Image.Image:
        light = (np.array(original.convert("RGB"), float) + 1) / 256
        amounts = -np.log(light) @ np.linalg.inv(DYES) * (self.haematoxylin, self.eosin, 1)
        pixels = np.clip(np.exp(-(amounts @ DYES)) * 256 - 1, 0, 255).astype(np.uint8)
        (width, height), edge = original.size, round(original.width * (1 - self.view) / 2)
        seen = Image.fromarray(pixels).filter(ImageFilter.GaussianBlur(self.blur))
        return seen.resize((width, height), box=(edge, edge, width - edge, height - edge))


LABORATORIES = (
    Laboratory(0.55, 1.35),
    Laboratory(1.45, 0.6, blur=1.2),
    Laboratory(0.55, 0.55, view=0.6),
)


def restained(records: Sequence[Record], number: int, work: Path) -> list[Record]:
    """The images as that laboratory makes them. Seeds and processes can share ``work``."""
    terms = f"{records[0].path.parent} {digest_of(Path(__file__))}"
    folder = work / f"restained-{hashlib.sha256(terms.encode()).hexdigest()[:8]}"
    folder.mkdir(parents=True, exist_ok=True)
    made = [replace(record, path=folder / f"{number}_{record.path.name}") for record in records]
    with FileLock(folder / f"{number}.lock"):
        for record, copy in zip(records, made, strict=True):
            if not copy.path.exists():
                with Image.open(record.path) as original, replacing(copy.path) as draft:
                    LABORATORIES[number].image(original).save(draft, quality=90)
    return made
