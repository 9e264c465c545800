"""Features on disk, by model, image content and view, so that an image is embedded once."""

import secrets
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np
from safetensors import safe_open

from tada.runtime.errors import TadaError
from tada.runtime.files import Format

FORMAT = Format("feature cache", 1)

_MODEL, _SHARD = "[0-9a-f]" * 32, "[0-9a-f]" * 16 + ".safetensors"
"""Only files with such names are ever read or deleted, whatever folder ``cache`` names."""

Entry = tuple[str, int]
"""An image's content key, and a view of it: 0 for the image itself, more for augmented copies."""


class FeatureCache:
    """One model's features: a folder of shards, each written once and never changed."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._shards: set[Path] = set()
        self._places: dict[int, dict[str, tuple[Path, int]]] = defaultdict(dict)

    @staticmethod
    def open(root: Path, model_key: str) -> "FeatureCache":
        """The cache as it is now. Opening it again reads only the headers of new shards."""
        cache = _last_opened(root.absolute() / model_key)
        present = set(shards(cache._folder))
        if cache._shards - present:
            cache._shards.clear()
            cache._places.clear()
        for shard in sorted(present - cache._shards):
            cache._index(shard, entries_of(shard))
        return cache

    def __contains__(self, entry: Entry) -> bool:
        key, view = entry
        return key in self._places[view]

    def add(self, entries: Sequence[Entry], features: np.ndarray) -> None:
        self._index(_write(self._folder, entries, features), entries)

    def read_into(self, out: np.ndarray, keys: Mapping[int, str], view: int) -> None:
        """Fill the given rows of ``out``. Each shard is opened once, and read only in part."""
        wanted: dict[Path, list[tuple[int, int]]] = defaultdict(list)
        for position, key in keys.items():
            shard, row = self._places[view][key]
            wanted[shard].append((row, position))
        for shard, pairs in wanted.items():
            rows, positions = np.array(sorted(pairs)).T
            ends = np.flatnonzero(np.diff(rows, append=-1) != 1) + 1
            with safe_open(shard, "numpy") as file:
                stored = file.get_slice("features")
                for start, end in zip([0, *ends], ends, strict=False):
                    out[positions[start:end]] = stored[int(rows[start]) : int(rows[end - 1]) + 1]

    def _index(self, shard: Path, entries: Sequence[Entry]) -> None:
        for row, (key, view) in enumerate(entries):
            self._places[view][key] = shard, row
        self._shards.add(shard)


_last_opened = lru_cache(maxsize=1)(FeatureCache)


def model_folders(root: Path) -> list[Path]:
    return sorted(root.glob(f"{_MODEL}/"))


def shards(folder: Path) -> list[Path]:
    return list(folder.glob(_SHARD))


def entries_of(shard: Path) -> list[Entry]:
    try:
        return [(key, view) for key, view in FORMAT.read_fields(shard)["entries"]]
    except TadaError as error:
        raise TadaError(f"{error} If you delete the file, its images are embedded anew.") from error


def forget(root: Path, content_keys: Iterable[str]) -> int:
    """Remove these images' features, of every model and view; return how many images had any."""
    doomed, found = set(content_keys), set()
    for folder in model_folders(root):
        for draft in _drafts(folder):
            draft.unlink()
        for shard in shards(folder):
            entries = entries_of(shard)
            if here := doomed.intersection(key for key, _ in entries):
                found |= here
                if kept := [row for row, (key, _) in enumerate(entries) if key not in here]:
                    features = FORMAT.read_arrays(shard)[0]["features"]
                    _write(folder, [entries[row] for row in kept], features[kept])
                shard.unlink()
    return len(found)


def clear(root: Path) -> int:
    """Delete all features, damaged shards included, and return how many bytes they took."""
    freed = 0
    for folder in model_folders(root):
        for path in (*shards(folder), *_drafts(folder)):
            freed += path.stat().st_size
            path.unlink()
        if not any(folder.iterdir()):
            folder.rmdir()
    return freed


def _drafts(folder: Path) -> list[Path]:
    """What a process that was killed while it wrote a shard has left."""
    return list(folder.glob(f".*.{_SHARD}"))


def _write(folder: Path, entries: Sequence[Entry], features: np.ndarray) -> Path:
    shard = folder / f"{secrets.token_hex(8)}.safetensors"
    FORMAT.write_arrays(shard, {"features": features}, {"entries": entries}, private=True)
    return shard
