"""Which training images a large site learns from. All of its images are predicted."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from tada.data.sample import Sample

POOL_IMAGES = 16_384


class Sampler:
    """Draws by the seed and the images' content, so that their order and names do not matter.

    Args:
        keys: Each sample's content key.
    """

    def __init__(self, samples: Sequence[Sample], keys: Sequence[object], seed: int) -> None:
        self._samples, self._keys, self._seed = samples, keys, seed

    def pool(self, rows: Sequence[int]) -> list[int]:
        """All of ``rows``, or ``POOL_IMAGES`` of them.

        Labelled images come first, but leave half of the places to unlabelled ones, which may be
        all that a site has of its anchor classes.
        """
        if len(rows) <= POOL_IMAGES:
            return list(rows)
        shuffled = self._shuffled(rows)
        unlabelled = [row for row in shuffled if not self._samples[row].label]
        places = max(POOL_IMAGES // 2, POOL_IMAGES - len(unlabelled))
        labelled = self._stratified([row for row in shuffled if self._samples[row].label], places)
        return self._shuffled(labelled + unlabelled[: POOL_IMAGES - len(labelled)])

    def whole_patients(self, rows: Sequence[int]) -> Iterator[list[int]]:
        """Every patient's rows, in batches that split no patient and are at most twice a pool.

        Under differential privacy no patient may take another's place, as one can in a pool.
        """
        patients: dict[str, list[int]] = defaultdict(list)
        for row in rows:
            patients[self._samples[row].patient].append(row)
        batch: list[int] = []
        for own in patients.values():
            if len(batch) >= POOL_IMAGES:
                yield batch
                batch = []
            batch += self.pool(own)
        if batch:
            yield batch

    def _stratified(self, shuffled: list[int], places: int) -> list[int]:
        """Half of the places are shared equally by the classes, and the rest go by chance.

        So a rare class keeps its labels, and a common one stays common.
        """
        labels = [self._samples[row].label for row in shuffled]
        quota = places / 2 / max(len(set(labels)), 1)
        taken: Counter[str | None] = Counter()
        first: list[int] = []
        later: list[int] = []
        for row, label in zip(shuffled, labels, strict=True):
            (first if taken[label] < quota else later).append(row)
            taken[label] += 1
        return (first + later)[:places]

    def _shuffled(self, rows: Sequence[int]) -> list[int]:
        def lot(row: int) -> bytes:
            return hashlib.sha256(f"{self._seed} {self._keys[row]}".encode()).digest()

        return sorted(rows, key=lot)
