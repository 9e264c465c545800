"""Features on disk, by model, image content and view, so that an image is embedded once."""

import secrets
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from tada.files import Format

FORMAT = Format("feature cache", 1)

Entry = tuple[str, int]
"""An image's content key, and a view of it: 0 for the image itself, more for augmented copies."""


class FeatureCache:
    """One model's features: a folder of shards, each written once and whole."""

    def __init__(self, root: Path, model_key: str) -> None:
        self._folder = root / model_key
        self._places: dict[Entry, tuple[Path, int]] = {}
        for shard in _shards(self._folder):
            self._index(shard, _entries(FORMAT.read_fields(shard)))

    def __contains__(self, entry: Entry) -> bool:
        return entry in self._places

    def add(self, entries: Sequence[Entry], features: np.ndarray) -> None:
        shard = self._folder / f"{secrets.token_hex(8)}.safetensors"
        _write(shard, entries, features)
        self._index(shard, entries)

    def read_into(self, out: np.ndarray, entries: Mapping[int, Entry]) -> None:
        """Fill the given rows of ``out``, opening each shard once."""
        wanted: dict[Path, list[tuple[int, int]]] = defaultdict(list)
        for position, entry in entries.items():
            shard, row = self._places[entry]
            wanted[shard].append((position, row))
        for shard, pairs in wanted.items():
            positions, rows = np.array(pairs).T
            out[positions] = FORMAT.read_arrays(shard)[0]["features"][rows]

    def _index(self, shard: Path, entries: Sequence[Entry]) -> None:
        self._places.update((entry, (shard, row)) for row, entry in enumerate(entries))


def forget(root: Path, content_keys: Iterable[str]) -> int:
    """Remove these images' features, of every model and view; return how many images had any."""
    doomed, found = set(content_keys), set()
    for shard in [shard for folder in root.glob("*/") for shard in _shards(folder)]:
        entries = _entries(FORMAT.read_fields(shard))
        found |= (here := doomed.intersection(key for key, _ in entries))
        kept = [row for row, (key, _) in enumerate(entries) if key not in here]
        if not kept:
            shard.unlink()
        elif here:
            features = FORMAT.read_arrays(shard)[0]["features"]
            _write(shard, [entries[row] for row in kept], features[kept])
    return len(found)


def _shards(folder: Path) -> list[Path]:
    return sorted(folder.glob("[!.]*.safetensors"))


def _entries(fields: dict[str, list[Entry]]) -> list[Entry]:
    return [(key, view) for key, view in fields["entries"]]


def _write(shard: Path, entries: Sequence[Entry], features: np.ndarray) -> None:
    FORMAT.write_arrays(shard, {"features": features}, {"entries": entries}, private=True)
