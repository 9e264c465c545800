"""From image files to features, through the cache."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from tada.console import notices, progress
from tada.data.images import content_key, load_image
from tada.data.sample import Sample, UnreadableImage
from tada.model.augment import DRAWS, augment
from tada.model.backbone import Backbone
from tada.model.cache import FeatureCache

SHARD_IMAGES = 256

T = TypeVar("T")


@dataclass(frozen=True)
class Embedding:
    """Features, with NaN for the images that ``unreadable`` lists with a cause."""

    features: Tensor
    unreadable: dict[int, str]


def embed(
    backbone: Backbone, samples: Sequence[Sample], cache: Path | None, *, copies: int = 0
) -> Embedding:
    """``(1 + copies, images, width)``: the features of each image, and of augmented copies.

    Those that ``cache`` lacks are added to it.
    """
    store, views = FeatureCache(cache, backbone.key) if cache else None, range(1 + copies)
    keys = _each(content_key, samples)
    unreadable = {i: key.cause for i, key in enumerate(keys) if isinstance(key, UnreadableImage)}
    missing = {i: key for i, key in enumerate(keys) if isinstance(key, str)}
    width = features_of(backbone, _blank(backbone)).shape[1]
    features = np.full((len(views), len(samples), width), np.nan, np.float32)
    if store:
        cached = {i: k for i, k in missing.items() if all((k, view) in store for view in views)}
        missing = {i: key for i, key in missing.items() if i not in cached}
        for view in views:
            store.read_into(features[view], {i: (key, view) for i, key in cached.items()})
    with progress("Embedding", len(missing)) as advance:
        for shard in _pixel_shards(backbone, samples, list(missing)):
            unreadable |= {i: p.cause for i, p in shard.items() if isinstance(p, UnreadableImage)}
            if pixels := {i: p for i, p in shard.items() if isinstance(p, np.ndarray)}:
                rows, batch = list(pixels), np.stack(list(pixels.values()))
                names = [missing[row] for row in rows]
                for view in views:
                    draws = np.stack([_draws(name, view) for name in names]) if view else None
                    features[view, rows] = features_of(backbone, batch, draws)
                if store:
                    entries = [(name, view) for view in views for name in names]
                    store.add(entries, features[:, rows].reshape(len(entries), width))
            advance(len(shard))
    return Embedding(torch.from_numpy(features), dict(sorted(unreadable.items())))


@torch.no_grad()
def features_of(
    backbone: Backbone, pixels: np.ndarray, draws: np.ndarray | None = None
) -> np.ndarray:
    """The features of images given as bytes, augmented first if there are ``draws`` for that."""
    batch_size = 16 if backbone.device.type == "cpu" else 128
    features = []
    for start in range(0, len(pixels), batch_size):
        rows = slice(start, start + batch_size)
        images = torch.from_numpy(pixels[rows]).to(backbone.device) / 255
        if draws is not None:
            images = augment(images, torch.from_numpy(draws[rows]).to(images))
        features.append(backbone(backbone.normalise(images)))
    return torch.cat(features).cpu().numpy()


def load_pixels(
    backbone: Backbone, samples: Sequence[Sample]
) -> list[np.ndarray | UnreadableImage]:
    """Decode and resize images on several threads."""
    return _each(lambda sample: backbone.preprocessing.pixels(load_image(sample)), samples)


def _draws(key: str, view: int) -> np.ndarray:
    """An augmented copy depends on the image's content alone, so that it can be cached."""
    return np.random.default_rng([int(key, 16), view]).uniform(-1, 1, DRAWS)


def _pixel_shards(
    backbone: Backbone, samples: Sequence[Sample], rows: Sequence[int]
) -> Iterator[dict[int, np.ndarray | UnreadableImage]]:
    """The pixels of ``rows``, a shard at a time. The next is decoded while one is embedded."""

    def load(start: int) -> dict[int, np.ndarray | UnreadableImage]:
        shard = rows[start : start + SHARD_IMAGES]
        return dict(zip(shard, load_pixels(backbone, [samples[row] for row in shard]), strict=True))

    with ThreadPoolExecutor(1) as ahead:
        coming = ahead.submit(load, 0)
        for start in range(0, len(rows), SHARD_IMAGES):
            ready, coming = coming.result(), ahead.submit(load, start + SHARD_IMAGES)
            yield ready


def _each(read: Callable[[Sample], T], samples: Sequence[Sample]) -> list[T | UnreadableImage]:
    def attempt(sample: Sample) -> T | UnreadableImage:
        try:
            return read(sample)
        except UnreadableImage as error:
            return error

    with ThreadPoolExecutor(torch.get_num_threads()) as threads:
        return list(threads.map(attempt, samples))


def _blank(backbone: Backbone) -> np.ndarray:
    size = backbone.preprocessing.size
    return np.zeros((1, 3, size, size), np.uint8)


def list_unreadable(samples: Sequence[Sample], unreadable: dict[int, str], most: int = 20) -> None:
    """Tell the user which images are skipped, and why."""
    for row, cause in islice(unreadable.items(), most):
        place, name = samples[row].place, samples[row].name
        notices.print(f"Skipped: {place if place.endswith(name) else f'{place}: {name}'}: {cause}")
    if len(unreadable) > most:
        notices.print(f"Skipped: {len(unreadable) - most:,} more unreadable images.")


def patient_numbers(samples: Sequence[Sample]) -> Tensor:
    """Each image's patient, numbered in order of appearance so that the ids mean nothing."""
    numbers: dict[str, int] = {}
    return torch.tensor([numbers.setdefault(s.patient, len(numbers)) for s in samples]).long()
