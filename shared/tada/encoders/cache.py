"""Features on disk, by model, image content and view, so that an image is embedded once."""

import secrets
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import numpy as np
from safetensors import safe_open

from tada.runtime.console import notices
from tada.runtime.files import DamagedFile, Format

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
        self._verified: dict[Path, int] = {}
        self._places: dict[int, dict[str, tuple[Path, int]]] = defaultdict(dict)

    @staticmethod
    def open(root: Path, model_key: str) -> "FeatureCache":
        """The cache as it is now. Opening it again reads only the headers of new shards."""
        cache = _last_opened(root.absolute() / model_key)
        cache._refresh()
        return cache

    def verify(self, keys: Sequence[str], views: Sequence[int]) -> None:
        """Discard those of these images' shards that are damaged, so that the cache lacks them.

        A process reads each shard whole once, and again only if its time of change moves.
        """
        while True:
            indexes = [self._places[view] for view in views]
            holding = {index[key][0] for index in indexes for key in keys if key in index}
            if set(filter(self._is_sound, holding)) == holding:
                return
            self._refresh()

    def __contains__(self, entry: Entry) -> bool:
        key, view = entry
        return key in self._places[view]

    def add(self, entries: Sequence[Entry], features: np.ndarray) -> None:
        self._index(shard := _write(self._folder, entries, features), entries)
        self._verified[shard] = shard.stat().st_mtime_ns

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

    def _is_sound(self, shard: Path) -> bool:
        try:
            changed = shard.stat().st_mtime_ns
            if self._verified.get(shard) != changed and _features_of(shard) is None:
                return False
        except FileNotFoundError:  # Another process that shares the cache has discarded it.
            return False
        self._verified[shard] = changed
        return True

    def _refresh(self) -> None:
        present = set(shards(self._folder))
        if self._shards - present:
            self._shards.clear()
            self._places.clear()
        for shard in sorted(present - self._shards):
            self._index(shard, entries_of(shard))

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
    """What the shard holds. One whose header is damaged is discarded, and holds nothing."""
    try:
        return [(key, view) for key, view in FORMAT.read_fields(shard)["entries"]]
    except DamagedFile:
        _discard(shard)
        return []


def forget(root: Path, content_keys: Iterable[str]) -> int:
    """Remove these images' features, of every model and view; return how many images had any."""
    doomed, found = {key[:64] for key in content_keys}, set()  # however the image was read
    for folder in model_folders(root):
        for draft in _drafts(folder):
            draft.unlink()
        for shard in shards(folder):
            entries = entries_of(shard)
            if here := doomed.intersection(key[:64] for key, _ in entries):
                found |= here
                kept = [row for row, (key, _) in enumerate(entries) if key[:64] not in here]
                if kept and (features := _features_of(shard)) is not None:
                    _write(folder, [entries[row] for row in kept], features[kept])
                shard.unlink(missing_ok=True)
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


def _features_of(shard: Path) -> np.ndarray | None:
    """All the shard's features. One that is damaged is discarded, and has none."""
    with suppress(DamagedFile):
        features = FORMAT.read_arrays(shard)[0]["features"]
        if np.isfinite(features).all():
            return features
    _discard(shard)
    return None


def _discard(shard: Path) -> None:
    notices.print(f"{shard} was damaged, and is deleted. Its images are embedded anew.")
    shard.unlink(missing_ok=True)


def _drafts(folder: Path) -> list[Path]:
    """What a process that was killed while it wrote a shard has left."""
    return list(folder.glob(f".*.{_SHARD}"))


def _write(folder: Path, entries: Sequence[Entry], features: np.ndarray) -> Path:
    shard = folder / f"{secrets.token_hex(8)}.safetensors"
    FORMAT.write_arrays(shard, {"features": features}, {"entries": entries}, owner_only=True)
    return shard
