"""Federations on the public sets, each as a source and its sites' samples."""

from collections import Counter
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path

import numpy as np
from data_sets import Record, centre
from dealing import halved, held_out, with_labels
from scenarios import benign_or_malignant, parties, white_cells

from tada.data import Sample

CENTRES = {
    "blood": ("pbc", "bccd", "jtsc"),
    "tb": ("shenzhen", "montgomery"),
    "glaucoma": ("origa", "acrima"),
    "retina": ("odir", "idrid"),
    "colon": ("torino_a", "torino_b"),
    "skin": ("face", "lower extremity"),
}
"""Each data set's usual source, and its other centres."""

MOST_SOURCE_IMAGES, MOST_SITE_IMAGES = 1500, 300

STRESS = tuple(
    f"{data} {shift} {mix}{shots}"
    for shots, data, shift, mix in product(
        ("", "+5"), CENTRES, ("same", "other", "reversed"), ("even", "skewed", "missing")
    )
    if mix != "missing" or data in ("blood", "retina", "colon")
)
"""One site each. It has other patients of the source's centre, or is another centre, or has
changed places with the source. Its classes are even, 10 to 1, or even with one missing."""


@dataclass(frozen=True)
class Case:
    """Attributes:
    truth: Every site image's class, by its name. Only scoring reads it.
    weights: Of a test image, by its class, where the test rows do not have the site's mix.
    """

    source: list[Sample]
    sites: list[list[Sample]]
    truth: dict[str, str]
    taxonomy: dict[str, list[str]] = field(default_factory=dict)
    weights: dict[str, float] = field(default_factory=dict)

    def pooled(self) -> "Case":
        return replace(self, sites=[[sample for site in self.sites for sample in site]])

    def fully_labelled(self) -> "Case":
        sites = [[replace(s, label=self.truth[s.name]) for s in site] for site in self.sites]
        return replace(self, sites=sites)


def case(name: str, seed: int, work: Path) -> Case:
    """A scenario or one of ``STRESS``. A name that ends in ``+5`` has five labels a class."""
    name, _, given = name.partition("+")
    if " " in name:
        return _stress(name.split(), int(given or 0), seed)
    made = parties(name, seed, work, int(given) if given else None)
    return _case(made.source, made.sites, made.taxonomy)


def _case(source: list[Record], sites: list[list[Record]], taxonomy: dict[str, list[str]]) -> Case:
    def sample(row: Record, shown: bool) -> Sample:
        return Sample(str(row.path), row.path, row.truth if shown else None, row.unit, row.split)

    return Case(
        [sample(row, True) for row in source],
        [[sample(row, row.labelled) for row in site] for site in sites],
        {str(row.path): row.truth for site in sites for row in site},
        taxonomy,
    )


def _read(data: str, origin: str) -> list[Record]:
    special = {"blood": white_cells, "skin": benign_or_malignant}
    return special[data](origin) if data in special else centre(data, origin)


def _stress(words: list[str], shots: int, seed: int) -> Case:
    (data, shift, mix), rng = words, np.random.default_rng(seed)
    usual, *others = CENTRES[data]
    source, site = _read(data, usual), _read(data, others[seed % len(others)])
    if shift == "same":
        source, site = halved(source)
    elif shift == "reversed":
        source, site = site, source
    source = source[:: -(-len(source) // MOST_SOURCE_IMAGES)]
    site = held_out([site[i] for i in rng.permutation(len(site))], 0.4, rng)
    sizes = Counter(row.truth for row in site if row.split == "train")
    largest = max(sizes.values())
    common = sorted(name for name in sizes if 2 * sizes[name] >= largest or len(sizes) == 2)
    top = common[seed % len(common)]
    wanted = dict.fromkeys(sizes, min(MOST_SITE_IMAGES // 3, max(min(sizes.values()), 40)))
    if mix == "skewed":
        most = min(sizes[top], MOST_SITE_IMAGES)
        wanted = dict.fromkeys(sizes, max(most // 10, 5)) | {top: most}
    elif mix == "missing":
        del wanted[sorted(sizes)[seed % len(sizes)]]
    kept = [
        row
        for name, count in wanted.items()
        for split, most in (("train", count), ("test", MOST_SITE_IMAGES // 2))
        for row in [r for r in site if (r.truth, r.split) == (name, split)][:most]
    ]
    counts = Counter((row.truth, row.split) for row in kept)
    weights = {name: counts[name, "train"] / counts[name, "test"] for name in wanted}
    return replace(_case(source, [with_labels(kept, wanted, shots, rng)], {}), weights=weights)
