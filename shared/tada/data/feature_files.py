"""Features that were extracted elsewhere: the HDF5 files of TRIDENT and CLAM, and NumPy arrays.

A file holds one vector, or a row for each tile of one slide.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from tada.data.kinds import FEATURES, suffix
from tada.data.limits import MAX_SAMPLES
from tada.data.sample import Row, Sample, Tile, UnreadableImage
from tada.runtime.errors import TadaError
from tada.runtime.extras import require
from tada.runtime.files import digest_of

MAX_WIDTH = 16_384


class NoFeatures(UnreadableImage):
    """A sound file of another kind, such as a stack of images."""


@dataclass(frozen=True)
class FeatureFile:
    """What a file holds.

    Attributes:
        count: Of its tiles; None if it is a single vector.
        extractor: The model that made the features, if the file names it.
    """

    path: Path
    count: int | None
    width: int
    extractor: str

    @staticmethod
    def at(path: Path) -> "FeatureFile":
        """Raises UnreadableImage, with the cause."""
        try:
            status = path.stat()
        except OSError as error:
            raise UnreadableImage(path, error.strerror or "it cannot be opened") from error
        return _described(path, status.st_mtime_ns, status.st_size)

    @cached_property
    def digest(self) -> str:
        return digest_of(self.path)

    def tiles(self) -> list[Tile]:
        """Without coordinates, the tiles lie in one row. Without a size, they touch."""
        with _opened(self.path) as (_, coordinates):
            if coordinates is None:
                return [Tile(index, 0, 1) for index in range(self.count or 0)]
            if coordinates.shape != (self.count, 2):
                raise UnreadableImage(self.path, 'its "coords" are not an x and a y for each tile')
            corners = coordinates[:].astype(np.int64)
            steps = np.concatenate([np.diff(np.unique(axis)) for axis in corners.T])
            usual = np.unique_counts(steps if len(steps) else [1])
            side = coordinates.attrs.get("patch_size_level0", usual.values[usual.counts.argmax()])
            tiles = [Tile(x, y, max(int(np.ravel(side)[0]), 1)) for x, y in corners.tolist()]
        if len(set(tiles)) < len(tiles):
            raise UnreadableImage(self.path, 'two of its tiles have the same "coords"')
        return tiles

    def read(self, parts: Sequence[Tile | int | None]) -> np.ndarray:
        """``(parts, width)``, with NaN for a part that the file does not have."""
        places: dict[Any, int] = {None: 0} if self.count is None else {}
        if self.count and any(isinstance(part, Tile) for part in parts):
            places = {tile: index for index, tile in enumerate(self.tiles())}
        rows = np.array([p if isinstance(p, int) else places.get(p, -1) for p in parts])
        there = (rows >= 0) & (rows < (self.count or 1))
        wanted, order = np.unique(rows[there], return_inverse=True)  # HDF5 reads only in order.
        vectors = np.full((len(parts), self.width), np.nan, np.float32)
        with _opened(self.path) as (features, _), np.errstate(over="ignore"):
            vectors[there] = features[:] if self.count is None else features[wanted][order]
        return vectors


def is_feature_file(path: Path) -> bool:
    """Whether the file is meant to hold features, whether or not it can be read."""
    if suffix(path.name) not in FEATURES:
        return False
    try:
        FeatureFile.at(path)
    except UnreadableImage as error:
        return not isinstance(error, NoFeatures)
    return True


def with_feature_tiles(rows: Iterable[Row]) -> Iterator[Row]:
    """Replace each slide's file by its tiles. One that gives none stays, as an unreadable image."""
    for row in rows:
        if row.part is not None or suffix(row.path.name) not in FEATURES:
            yield row
            continue
        try:
            file = FeatureFile.at(row.path)
            tiles = file.tiles() if file.count else []
        except UnreadableImage as error:
            row, tiles = row._replace(problem=error.cause), []
        yield from [row._replace(name=f"{row.name}#{tile}", part=tile) for tile in tiles] or [row]


def read_features(samples: Sequence[Sample], width: int) -> tuple[np.ndarray, dict[int, str]]:
    """``(samples, width)``; and by position the cause for each that has NaN instead."""
    vectors = np.full((len(samples), width), np.nan, np.float32)
    causes: dict[int, str] = {}
    by_file = defaultdict(list)
    for position, sample in enumerate(samples):
        by_file[sample.path].append(position)
    for path, positions in by_file.items():
        try:
            if problem := samples[positions[0]].problem:
                raise UnreadableImage(path, problem)
            if (file := FeatureFile.at(path)).width != width:
                cause = f"it has {file.width} features a tile, and the model reads {width}"
                raise UnreadableImage(path, f"{cause}. Use the source's extractor")
            vectors[positions] = file.read([samples[position].part for position in positions])
        except UnreadableImage as error:
            causes |= dict.fromkeys(positions, error.cause)
    faulty = np.flatnonzero(~np.isfinite(vectors).all(1)).tolist()
    vectors[faulty] = np.nan
    missing = "the file has no such row, or its features are not finite"
    return vectors, {position: causes.get(position, missing) for position in faulty}


def features_key(sample: Sample) -> str:
    """Like an image's content key."""
    file = FeatureFile.at(sample.path)
    if isinstance(sample.part, Tile):
        return hashlib.sha256(f"{file.digest}#{sample.part}".encode()).hexdigest()
    return hashlib.sha256(file.read([sample.part]).tobytes()).hexdigest()


def row_keys(samples: Sequence[Sample]) -> dict[int, str]:
    """By position, :func:`features_key` of those that are rows of a file, each file opened once."""
    keys: dict[int, str] = {}
    by_file = defaultdict(list)
    for position, sample in enumerate(samples):
        if isinstance(sample.part, int) and not sample.problem:
            by_file[sample.path].append(position)
    for path, positions in by_file.items():
        with suppress(UnreadableImage):
            vectors = FeatureFile.at(path).read([samples[position].part for position in positions])
            digests = (hashlib.sha256(vector.tobytes()).hexdigest() for vector in vectors)
            keys.update(zip(positions, digests, strict=True))
    return keys


@lru_cache(maxsize=4096)
def _described(path: Path, modified: int, size: int) -> FeatureFile:
    with _opened(path) as (features, _):
        shape, extractor = features.shape, getattr(features, "attrs", {}).get("encoder", "")
        if len(shape) not in (1, 2) or features.dtype.kind not in "fiu":
            raise NoFeatures(path, f"it holds {features.dtype} {shape}, and not (tiles, features)")
    if 0 in shape:
        raise UnreadableImage(path, "it has no tiles")
    if shape[-1] > MAX_WIDTH or shape[0] > MAX_SAMPLES:
        limits = f"{MAX_SAMPLES:,} tiles and {MAX_WIDTH:,} features"
        raise UnreadableImage(path, f"its shape {shape} is over the limits of {limits}")
    name = extractor.decode(errors="replace") if isinstance(extractor, bytes) else str(extractor)
    return FeatureFile(path, shape[0] if len(shape) == 2 else None, shape[-1], name)


@contextmanager
def _opened(path: Path) -> Iterator[tuple[Any, Any]]:
    """The features and any coordinates, as arrays that are read only where they are indexed."""
    if suffix(path.name) not in FEATURES:
        raise NoFeatures(path, "the model reads features from .h5 or .npy files, and no images")
    try:
        if suffix(path.name) == ".npy":
            yield np.lib.format.open_memmap(path, "r"), None
            return
        with require("h5py", extra="hdf5").File(path) as file:
            if "features" not in file:
                raise NoFeatures(path, f'it has no "features", only: {", ".join(file)}')
            yield file["features"], file.get("coords")
    except TadaError:
        raise
    except Exception as error:  # h5py and NumPy raise many kinds
        raise UnreadableImage(path, f"it is damaged ({' '.join(str(error).split())})") from error
