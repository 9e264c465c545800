"""The features of a party's tiles, a few thousand at a time, and a bounded sample of them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from tada.data.feature_files import FeatureFile
from tada.data.sample import Sample
from tada.encoders.embedding import Embedding, embed_chunks
from tada.encoders.encoder import Encoder
from tada.encoders.loaders.features import ImportedFeatures
from tada.tasks.bags.reading import Member

SAMPLED_VALUES = 2**27
"""Training holds so many numbers of the tiles' features: 512 MB."""

LEAST_SAMPLED = 8
TILES_AT_ONCE = 16_384


@dataclass(frozen=True)
class Chunk:
    """Readable tiles: their members' positions, their places in those, and their features."""

    rows: Tensor
    places: Tensor
    features: Tensor


@dataclass(frozen=True)
class Drawn:
    """Some tiles of each bag, with the bag's number as ``owners``; and the mean of all of them."""

    tiles: Chunk
    owners: Tensor
    means: Tensor


class Tiles:
    """Reads members' features, through the cache unless they were imported.

    Attributes:
        unreadable: The cause for each member that has been scanned, and gave no tile.
    """

    def __init__(self, backbone: Encoder, members: Sequence[Member], cache: Path | None) -> None:
        self._backbone, self._members, self._cache = backbone, members, cache
        self.unreadable = {row: m.problem for row, m in enumerate(members) if m.problem}

    def scan(self, rows: Sequence[int]) -> Iterator[Chunk]:
        images = torch.tensor([r for r in rows if self._members[r].tiles is None], dtype=torch.long)
        start = 0
        for found in self._embedded([self._members[row] for row in images.tolist()]):
            self.unreadable |= {int(images[i]): cause for i, cause in found.unreadable.items()}
            these = images[start : (start := start + found.features.shape[1])]
            yield _readable(these, 0 * these, found.features[0])
        for row in rows:
            if self._members[row].tiles is not None:
                yield from self._slide(row)

    def draw(self, bags: Sequence[Sequence[int]]) -> Drawn:
        """Each bag gets the same room. A tile's features decide if it is drawn, not its place."""
        width, owner_of = self._backbone.width, torch.zeros(len(self._members), dtype=torch.long)
        for number, bag in enumerate(bags):
            owner_of[list(bag)] = number
        sizes = torch.tensor([sum(self._members[row].size for row in bag) for bag in bags])
        room = max(SAMPLED_VALUES // width // len(bags), LEAST_SAMPLED)
        most = int(sizes.clamp(max=room).sum())
        kept = Chunk(torch.zeros(most).long(), torch.zeros(most).long(), torch.empty(most, width))
        sums, counts, taken = torch.zeros(len(bags), width), torch.zeros(len(bags)), 0 * sizes
        for chunk in self.scan([row for bag in bags for row in bag]):
            owners = owner_of[chunk.rows]
            sums.index_add_(0, owners, chunk.features)
            lots = (1e3 * chunk.features.abs().sum(1).double()) % 1
            order = lots.argsort()
            order = order[owners[order].argsort(stable=True)]
            here = owners.bincount(minlength=len(bags))
            counts += here
            due = (counts * (room / sizes).clamp(max=1)).ceil().long().clamp(max=room) - taken
            ranks = torch.arange(len(order)) - (here.cumsum(0) - here)[owners[order]]
            chosen, start = order[ranks < due[owners[order]]], int(taken.sum())
            for name in ("rows", "places", "features"):
                getattr(kept, name)[start : start + len(chosen)] = getattr(chunk, name)[chosen]
            taken += owners[chosen].bincount(minlength=len(bags))
        end = int(taken.sum())
        kept = Chunk(kept.rows[:end], kept.places[:end], kept.features[:end])
        return Drawn(kept, owner_of[kept.rows], sums / counts[:, None])

    def _slide(self, row: int) -> Iterator[Chunk]:
        member, read, causes = self._members[row], 0, []
        for start in range(0, member.size, TILES_AT_ONCE):
            places = torch.arange(start, min(start + TILES_AT_ONCE, member.size))
            found = self._part(member, start, start + len(places))
            causes += list(found.unreadable.values())[:1]
            chunk = _readable(torch.full_like(places, row), places, found.features[0])
            read += len(chunk.rows)
            yield chunk
        if not read:
            self.unreadable[row] = next(iter(causes), "its features are not finite")

    def _part(self, member: Member, start: int, end: int) -> Embedding:
        """An imported file that suits the model is read by rows, which spares finding each tile."""
        backbone = self._backbone
        if isinstance(backbone, ImportedFeatures):
            first = Sample(member.name, member.path, None, member.patient, part=start)
            if not backbone.read([first])[1]:
                features = FeatureFile.at(member.path).read(range(start, end))
                return Embedding(torch.from_numpy(features)[None], {})
        return Embedding.joined(self._embedded(member.parts(slice(start, end))))

    def _embedded(self, samples: Sequence[Sample]) -> Iterator[Embedding]:
        return embed_chunks(self._backbone, samples, self._cache) if samples else iter(())


def _readable(rows: Tensor, places: Tensor, features: Tensor) -> Chunk:
    if (sound := features.sum(1).isfinite()).all():
        return Chunk(rows, places, features)
    return Chunk(rows[sound], places[sound], features[sound])
