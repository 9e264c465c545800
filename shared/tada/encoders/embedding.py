"""From image files to features, through the cache."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, compress, islice
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from tada.data.loading import load_image
from tada.data.sample import Sample, UnreadableImage
from tada.encoders.augment import DRAWS, augment, blur
from tada.encoders.cache import FeatureCache
from tada.encoders.decoding import ahead, content_keys, read_each
from tada.encoders.encoder import Encoder
from tada.encoders.loaders.features import ImportedFeatures
from tada.runtime.console import notices, progress

SHARD_IMAGES = 256
"""Images are decoded, embedded and saved this many at a time, so an interruption loses no more."""

CHUNK_IMAGES = 2048

FIRST_COPY = 2
"""The view of the first augmented copy. Under 1, a cache may hold copies without blur."""

_OVERFLOW = "the model's features for it are not finite; on a GPU, try `device: cpu`"

Keys = Sequence[str | UnreadableImage]


@dataclass(frozen=True)
class Embedding:
    """Features, with NaN for the images that ``unreadable`` lists with a cause."""

    features: Tensor
    unreadable: dict[int, str]

    @classmethod
    def joined(cls, chunks: Iterable["Embedding"]) -> "Embedding":
        """All the chunks of :func:`embed_chunks` as one."""
        parts = list(chunks)
        unreadable = {row: cause for part in parts for row, cause in part.unreadable.items()}
        return cls(torch.cat([part.features for part in parts], -2), unreadable)


def embed(
    backbone: Encoder, samples: Sequence[Sample], cache: Path | None, *, copies: int = 0
) -> Embedding:
    """``(1 + copies, images, width)``: the features of each image, and of augmented copies.

    Those that ``cache`` lacks are added to it.
    """
    return Embedding.joined(embed_chunks(backbone, samples, cache, copies=copies))


def embed_chunks(
    backbone: Encoder,
    samples: Sequence[Sample],
    cache: Path | None,
    *,
    copies: int = 0,
    keys: Keys = (),
) -> Iterator[Embedding]:
    """:func:`embed` in consecutive chunks, whose ``unreadable`` are positions among all samples.

    Args:
        keys: The samples' :func:`content_keys`, if they are known already.
    """
    every = range(len(samples))
    chunks = [every[start : start + CHUNK_IMAGES] for start in every[::CHUNK_IMAGES]] or [every]
    if isinstance(backbone, ImportedFeatures):  # They need no cache, and cannot be augmented.
        for rows in chunks:
            vectors, causes = backbone.read(samples[rows.start : rows.stop])
            copied = torch.from_numpy(vectors).expand(1 + copies, -1, -1)
            yield Embedding(copied, {rows[row]: cause for row, cause in causes.items()})
        return
    if not keys:
        keys = content_keys(samples) if cache or copies else [""] * len(samples)
    store = FeatureCache.open(cache, backbone.key) if cache else None
    views = [0, *range(FIRST_COPY, FIRST_COPY + copies)]
    if store:
        store.verify([key for key in keys if isinstance(key, str)], views)
    plans = [_missing_shards(rows, keys, store, views) for rows in chunks]
    decoded = ahead(lambda rows: load_pixels(backbone, [samples[r] for r in rows]), chain(*plans))
    with progress("Embedding", sum(map(len, chain(*plans)))) as advance:
        for rows, shards in zip(chunks, plans, strict=True):
            features = np.full((len(views), len(rows), backbone.width), np.nan, np.float32)
            unreadable = _causes(rows, keys[rows.start : rows.stop])
            if store:
                elsewhere = set(chain(unreadable, *shards))
                cached = {i: str(keys[row]) for i, row in enumerate(rows) if row not in elsewhere}
                for out, view in zip(features, views, strict=True):
                    store.read_into(out, cached, view)
            for shard, images in zip(shards, decoded, strict=False):
                unreadable |= _causes(shard, images)
                if read := [row for row in shard if row not in unreadable]:
                    pixels = np.stack([image for image in images if isinstance(image, np.ndarray)])
                    found = _embed_shard(
                        backbone, pixels, [str(keys[r]) for r in read], store, views
                    )
                    features[:, np.subtract(read, rows.start)] = found
                    unreadable |= dict.fromkeys(compress(read, np.isnan(found[0, :, 0])), _OVERFLOW)
                advance(len(shard))
            yield Embedding(torch.from_numpy(features), dict(sorted(unreadable.items())))


def features_of(
    backbone: Encoder, pixels: np.ndarray, draws: np.ndarray | None = None
) -> np.ndarray:
    """The features of images given as bytes, augmented first if there are ``draws`` for that."""

    def forward(pixels: Tensor, draws: Tensor | None = None) -> Tensor:
        images = pixels / 255 if draws is None else blur(augment(pixels / 255, draws), draws)
        return backbone.infer(backbone.normalise(images))

    arrays = [pixels] if draws is None else [pixels, draws.astype(np.float32)]
    return backbone.batches.map(forward, *arrays)


def load_pixels(backbone: Encoder, samples: Sequence[Sample]) -> list[np.ndarray | UnreadableImage]:
    """Decode and resize images on several threads."""
    resized, size = backbone.preprocessing.pixels, backbone.preprocessing.size
    return read_each(lambda sample: resized(load_image(sample, size)), samples)


def _missing_shards(
    rows: range, keys: Keys, store: FeatureCache | None, views: Sequence[int]
) -> list[list[int]]:
    """Those of ``rows`` that must be embedded, a shard's worth at a time."""
    missing = [
        row
        for row in rows
        if isinstance(key := keys[row], str)
        and not (store and all((key, view) in store for view in views))
    ]
    return [missing[start : start + SHARD_IMAGES] for start in range(0, len(missing), SHARD_IMAGES)]


def _embed_shard(
    backbone: Encoder,
    pixels: np.ndarray,
    keys: list[str],
    store: FeatureCache | None,
    views: Sequence[int],
) -> np.ndarray:
    """The features, with NaN throughout for an image that has any that are not finite."""
    draws = (np.stack([_draws(key, view) for key in keys]) if view else None for view in views)
    features = np.stack([features_of(backbone, pixels, drawn) for drawn in draws])
    finite = np.isfinite(features).all((0, 2))
    features[:, ~finite] = np.nan
    if store and finite.any():
        entries = [(key, view) for view in views for key in compress(keys, finite)]
        store.add(entries, np.concatenate(features[:, finite]))
    return features


def _causes(rows: Iterable[int], results: Iterable[object]) -> dict[int, str]:
    pairs = zip(rows, results, strict=True)
    return {row: result.cause for row, result in pairs if isinstance(result, UnreadableImage)}


def _draws(key: str, view: int) -> np.ndarray:
    """An augmented copy depends on the image's content alone, so that it can be cached."""
    return np.random.default_rng([int(key, 16), view]).uniform(-1, 1, DRAWS)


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
