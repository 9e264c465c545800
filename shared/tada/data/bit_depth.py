"""One rule for all of a party's images that have more than 8 bits."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import numpy as np

from tada.data.images import pictures
from tada.data.images.pixels import FRACTIONS, levels_of
from tada.data.kinds import TIFFS, suffix
from tada.data.loading import reading
from tada.data.sample import Levels, Sample, UnreadableImage
from tada.data.slides.slide import is_slide
from tada.runtime.console import notices
from tada.runtime.files import Format

RECORD, RECORD_NAME = Format("pixel range", 1), "pixel-range.json"

_SUFFIXES = TIFFS | {".png", ".jp2"}
_MOST_HEADERS, _MOST_DECODED = 1000, 64

T = TypeVar("T")


def with_levels(samples: list[Sample], stated: Levels | None, site: Path | None) -> list[Sample]:
    """Give the samples the ``stated`` levels, or the widest that the training images show.

    Args:
        site: The folder that keeps the levels, so that later predictions follow the same rule.
    """
    training = [sample for sample in samples if sample.split == "train"]
    levels = stated or _widest(training or samples)
    if site and training and levels and levels != recorded_levels(site):
        RECORD.write_json(site / RECORD_NAME, {"levels": levels})
    return [replace(sample, levels=levels) for sample in samples] if levels else samples


def recorded_levels(site: Path) -> Levels | None:
    """Those of the site's training images, if any has more than 8 bits."""
    if not (site / RECORD_NAME).exists():
        return None
    low, high = RECORD.read_json(site / RECORD_NAME)["levels"]
    return low, high


def _widest(samples: Sequence[Sample]) -> Levels | None:
    found = dict(_own_levels([sample.path for sample in samples if sample.part is None]))
    if not found:
        return None
    low, high = min(own[0] for own in found.values()), max(own[1] for own in found.values())
    if len(dark := [path for path, own in found.items() if 16 * own[1] <= high]) > len(found) / 4:
        notices.print(
            f"Warning: images are read from {low:g} to {high:g}, which leaves some nearly black, "
            f"such as {dark[0]}. If they come from another camera, convert one camera's to 8 bits."
        )
    return low, high


def _own_levels(paths: Sequence[Path]) -> Iterator[tuple[Path, Levels]]:
    deep = []
    for path in spread([path for path in paths if suffix(path.name) in _SUFFIXES], _MOST_HEADERS):
        with suppress(UnreadableImage), reading(path):
            if pictures.kind_of(path) == "deep" and not is_slide(path):
                deep.append(path)
    for path in spread(deep, _MOST_DECODED):
        with suppress(UnreadableImage), reading(path):
            if (own := levels_of(np.asarray(pictures.read(path)))) != FRACTIONS:
                yield path, own


def spread(items: Sequence[T], most: int) -> list[T]:
    """Up to ``most`` of the items, evenly spaced."""
    count = min(most, len(items))
    return [items[index * len(items) // count] for index in range(count)]
