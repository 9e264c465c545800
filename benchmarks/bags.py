"""`task: bags` at three sites, beside mean, max and gated-attention pooling at each site alone."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from data_sets import DATA, read_csv
from federating import MODEL, arguments, audited, features, federated, leaks
from published import markdown, publish
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score, roc_auc_score
from torch import Tensor, nn

from tada.data.sample import Split
from tada.recipe import Recipe
from tada.runtime.settings import validate
from tada.tasks.bags.model import BagModel
from tada.tasks.bags.predictions import per_bag
from tada.tasks.bags.reading import Member, bags_of
from tada.tasks.bags.tiles import Tiles
from tada.tasks.preparing import prepare

CLASSES = "normal", "tumour"
TUMOUR = {"adenocarcinoma", "idc", "malignant"}

Rows = list[dict[str, str]]
Case = tuple[list[Member], list[list[Member]]]


def bag(
    folder: str, name: str, rows: Rows, split: Split = "train", *, tiles: bool = False
) -> list[Member]:
    """With the label of the whole bag or, for ``tiles``, also each tile's own."""
    own = [CLASSES[row["label"] in TUMOUR] for row in rows]
    paths = [DATA / folder / row["path"] for row in rows]
    return [
        Member(path.name, path, max(own), name, split, bag=name, shown=(label,) * tiles)
        for path, label in zip(paths, own, strict=True)
    ]


def by_patient(rows: Rows) -> dict[str, Rows]:
    groups = defaultdict(list)
    for row in rows:
        groups[row["patient"]].append(row)
    return groups


def colon(rng: np.random.Generator, pools: int) -> tuple[list[Member], list[Any], list[Any]]:
    """Tampa's labelled tiles; and Torino's normal tiles and its adenocarcinoma, each in pools."""
    rows = read_csv(DATA / "colon/index.csv")
    tampa = by_patient([row for row in rows if row["origin"] == "tampa"])
    source = [m for name, own in tampa.items() for m in bag("colon", name, own, tiles=True)]
    torino = np.array([row for row in rows if row["origin"] != "tampa"])
    normal, tumour = (
        np.array_split(rng.permutation(torino[[row["label"] == label for row in torino]]), pools)
        for label in ("normal", "adenocarcinoma")
    )
    return source, normal, tumour


def disjoint(rng: np.random.Generator) -> Case:
    """For the audit: 32 labelled bags of 8 tiles at each site. No tile is in two bags."""
    source, normal, tumour = colon(rng, 96)
    bags = [
        bag("colon", f"bag-{n}", [*tumour[n][: 2 * (n % 2)], *normal[n]][:8]) for n in range(96)
    ]
    return source, [list(chain(*bags[start : start + 32])) for start in (0, 32, 64)]


def built(rng: np.random.Generator) -> Case:
    """Bags of 50 tiles from Torino, of which 1 to 5 are adenocarcinoma in every other one.

    A site has 10 labelled, 20 unlabelled and 40 test bags. No tile is in two sites or splits.
    """
    source, normal, tumour = colon(rng, 6)
    sites: list[list[Member]] = [[], [], []]
    for pool in range(6):
        for number in range(40 if pool % 2 else 30):
            showing = number % 2 * rng.integers(1, 6)
            drawn = [
                *rng.choice(normal[pool], 50 - showing, False),
                *rng.choice(tumour[pool], showing, False),
            ]
            members = bag("colon", f"{pool}-{number}", drawn, "test" if pool % 2 else "train")
            sites[pool // 2] += members if pool % 2 or number < 10 else unlabelled(members)
    return source, sites


def dealt(folder: str, rng: np.random.Generator, *, tiles: bool) -> Case:
    """A patient is a bag. The source and each site get a quarter, and a site tests on half."""
    patients = list(by_patient(read_csv(DATA / folder / "index.csv")).items())
    patients = [patients[index] for index in rng.permutation(len(patients))]
    patients.sort(key=lambda patient: any(row["label"] in TUMOUR for row in patient[1]))
    parties: list[list[Member]] = [[], [], [], []]
    for place, (name, rows) in enumerate(patients):
        party = place % 4
        split: Split = "test" if party and place // 4 % 2 else "train"
        parties[party] += bag(folder, name, rows, split, tiles=tiles and not party)
    return parties[0], parties[1:]


CASES: dict[str, Callable[[np.random.Generator], Case]] = {
    "built": built,
    "idc": lambda rng: dealt("idc", rng, tiles=True),
    "ucsb": lambda rng: dealt("bags", rng, tiles=False),
}


def unlabelled(members: Sequence[Member]) -> list[Member]:
    return [replace(m, label=None) if m.split == "train" else m for m in members]


class GatedAttention(nn.Module):
    """Ilse, Tomczak and Welling, 2018."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.gates, self.attention, self.head = (
            nn.Linear(width, 128),
            nn.Linear(64, 1),
            nn.Linear(width, 1),
        )

    def forward(self, bags: Tensor) -> Tensor:
        values, gates = self.gates(bags).chunk(2, -1)
        weights = self.attention(values.tanh() * gates.sigmoid()).softmax(1)
        return (weights * self.head(bags)).sum((1, 2))


def baselines(site: Sequence[Member], cache: Path) -> dict[str, np.ndarray]:
    """The test bags' logits, from the labelled bags with both classes weighted equally."""
    bags = np.array(bags_of(site))
    x, firsts = torch.from_numpy(features(site, cache)[bags]), [site[row] for row in bags[:, 0]]
    test = np.array([m.split == "test" for m in firsts])
    x = (x - x[~test].mean((0, 1))) / x[~test].std((0, 1))
    taught = ~test & [bool(m.label) for m in firsts]
    y, found = torch.tensor([m.label == CLASSES[1] for m in firsts])[taught].float(), {}
    for name, pooled in (("Mean pooling", x.mean(1)), ("Max pooling", x.amax(1))):
        head = LogisticRegression(class_weight="balanced", max_iter=300).fit(pooled[taught], y)
        found[name] = head.decision_function(pooled[test])
    model, train = GatedAttention(x.shape[2]), x[taught]
    optimiser = torch.optim.AdamW(model.parameters(), 1e-3)
    for _ in range(50):
        optimiser.zero_grad()
        F.binary_cross_entropy_with_logits(model(train), y, pos_weight=1 / y.mean() - 1).backward()
        optimiser.step()
    return found | {"Gated attention": model(x[test]).detach().numpy()}


def measure(case: Case, seed: int, cache: Path) -> dict[str, tuple[float, float]]:
    """Each model's balanced error over all sites' test bags, and its mean AUC at a site."""
    torch.manual_seed(seed)
    (source, sites), logits = case, defaultdict(list)
    recipe = validate(Recipe, {"task": "bags", "seed": seed, "model": MODEL}, place="benchmark")
    with TemporaryDirectory() as folder:
        package = prepare(source, recipe, Path(folder, "package"), cache=cache)
    model, blind = BagModel.source_only(package), list(map(unlabelled, sites))
    runs = {
        "The source's model": [
            model.predict_bags(s, Tiles(model.network.backbone, s, cache)) for s in sites
        ],
        "TADA, no site has labels": federated(package, blind, recipe, cache),
        "TADA": federated(package, sites, recipe, cache),
    }
    truth = []
    for number, site in enumerate(sites):
        for name, scores in baselines(site, cache).items():
            logits[name].append(scores)
        for name, run in runs.items():
            firsts, found = per_bag(site, run[number])
            test = [member.is_scored for member in firsts]
            logits[name].append(np.log(found.probabilities[test].clip(min=1e-38)) @ [-1, 1])
        truth.append([member.label == CLASSES[1] for member in firsts if member.is_scored])
    return {
        name: (
            100 - 100 * balanced_accuracy_score(np.concatenate(truth), np.concatenate(own) > 0),
            100 * float(np.mean(list(map(roc_auc_score, truth, own)))),
        )
        for name, own in logits.items()
    }


def accuracy(seeds: Sequence[int], cache: Path) -> str:
    results = defaultdict(list)
    for make in CASES.values():
        runs = [measure(make(np.random.default_rng(seed)), seed, cache) for seed in seeds]
        for name in runs[0]:
            results[name].append("{:.1f} ({:.1f})".format(*np.mean([r[name] for r in runs], 0)))
    rows = [[name, *cells] for name, cells in results.items()]
    return markdown(["Model", "Built colon bags", "IDC", "UCSB"], rows)


def membership(seeds: Sequence[int], cache: Path) -> str:
    runs = [audited("bags", *disjoint(np.random.default_rng(s)), s, cache) for s in seeds]
    titles = ("The source's patients", "source"), ("A site's labelled bags", "site_labelled")
    return leaks(dict.fromkeys(titles, runs))


def main() -> None:
    options = arguments(__doc__).parse_args()
    name, table = ("bags-audit", membership) if options.audit else ("bags", accuracy)
    publish("bags.md", name, table(options.seeds, options.cache), seeds=options.seeds)


if __name__ == "__main__":
    main()
