"""Reading images on several threads, and ahead of the network that waits for them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, pairwise
from typing import TypeVar

import torch

from tada.data.feature_files import row_keys
from tada.data.loading import content_key
from tada.data.sample import Sample, UnreadableImage
from tada.runtime.console import progress

KEYS_AT_ONCE = 4096

T = TypeVar("T")
R = TypeVar("R")


def content_keys(samples: Sequence[Sample]) -> list[str | UnreadableImage]:
    """The key that each image's features are cached by. It reads every file."""
    keys: list[str | UnreadableImage] = []
    with progress("Looking up images", len(samples)) as advance:
        for start in range(0, len(samples), KEYS_AT_ONCE):
            known = row_keys(some := samples[start : start + KEYS_AT_ONCE])
            rest = iter(read_each(content_key, [s for i, s in enumerate(some) if i not in known]))
            keys += [known.get(index) or next(rest) for index in range(len(some))]
            advance(len(some))
    return keys


def read_each(read: Callable[[Sample], T], samples: Sequence[Sample]) -> list[T | UnreadableImage]:
    """What ``read`` gives for each sample, or its fault. Each thread takes one run of samples."""

    def attempt(sample: Sample) -> T | UnreadableImage:
        try:
            return read(sample)
        except UnreadableImage as error:
            return UnreadableImage(sample.path, error.cause)  # without the decoder's frames

    count = torch.get_num_threads()
    edges = pairwise(len(samples) * thread // count for thread in range(count + 1))
    with ThreadPoolExecutor(count) as threads:
        runs = threads.map(lambda edge: [attempt(s) for s in samples[slice(*edge)]], edges)
        return list(chain.from_iterable(runs))


def ahead(load: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Like ``map``, but the next item is loaded on another thread while one is being used."""
    with ThreadPoolExecutor(1) as thread:
        coming = None
        for item in items:
            ready, coming = coming, thread.submit(load, item)
            if ready:
                yield ready.result()
        if coming:
            yield coming.result()
