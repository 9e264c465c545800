"""Federations on the real images beside the project, each as a source and its sites' samples."""

import runpy
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from scenarios import DATA_SETS, MAKE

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

MALIGNANT = ("mel", "bcc", "akiec")
LABELLED_BY_DEFAULT = ("skin", "colon", "lung", "grades")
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


def data_set(name: str) -> str:
    """The data set whose images a case's sites have."""
    first = name.partition("+")[0].split()[0]
    return DATA_SETS.get(first, first)


def case(name: str, seed: int, work: Path) -> Case:
    """A scenario or one of ``STRESS``. A name that ends in ``+5`` has five labels a class."""
    name, _, given = name.partition("+")
    rng = np.random.default_rng(seed)
    if " " in name:
        return _stress(name.split(), int(given or 0), seed, rng)
    shots = int(given) if given else 10 * (name in LABELLED_BY_DEFAULT)
    (folder := work / f"{name}-{seed}").mkdir(parents=True, exist_ok=True)
    made = _make()[name](rng, shots, folder)
    return _case(made.source, made.sites, made.taxonomy)


@cache
def _make() -> dict[str, Any]:
    return runpy.run_path(str(MAKE))


def _case(source: list[Any], sites: list[list[Any]], taxonomy: dict[str, list[str]]) -> Case:
    def sample(row: Any, shown: bool) -> Sample:
        label = row.truth if shown else None
        return Sample(str(row.path), row.path, label, row.patient or row.path.name, row.split)

    return Case(
        [sample(row, True) for row in source],
        [[sample(row, row.labelled) for row in site] for site in sites],
        {str(row.path): row.truth for site in sites for row in site},
        taxonomy,
    )


@cache
def _read(data: str, centre: str) -> list[Any]:
    rows = [row for row in _make()["read"](data, centre) if row.truth != "basophil"]
    if data != "skin":
        return rows
    return [replace(r, truth="malignant" if r.truth in MALIGNANT else "benign") for r in rows]


def _stress(words: list[str], shots: int, seed: int, rng: np.random.Generator) -> Case:
    (data, shift, mix), make = words, _make()
    usual, *others = CENTRES[data]
    source, site = _read(data, usual), _read(data, others[seed % len(others)])
    if shift == "same":
        half = set(list(dict.fromkeys(map(make["group"], source)))[::2])
        site = [row for row in source if make["group"](row) not in half]
        source = [row for row in source if make["group"](row) in half]
    elif shift == "reversed":
        source, site = site, source
    source = source[:: -(-len(source) // MOST_SOURCE_IMAGES)]
    site = make["hold_out"]([site[i] for i in rng.permutation(len(site))], rng, 0.4)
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
    return replace(
        _case(source, [make["label"](kept, list(wanted), shots, rng)], {}), weights=weights
    )
