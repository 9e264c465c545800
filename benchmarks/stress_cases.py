"""Sites that are hard to adapt to, drawn from the real images beside the project."""

import runpy
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image
from scenarios import MAKE, SHARED, read_csv

from tada.data import Sample

HELD_OUT = 300

Parts = dict[str, tuple[str, ...]]

MALIGNANT = ("mel", "bcc", "akiec")
SKIN_PARTS: Parts = {"benign": ("nv", "bkl", "df", "vasc"), "malignant": MALIGNANT}
COMMON_LESIONS = ("nv", "bkl", "mel", "bcc", "akiec")

CROWDING = {"sparse": 0, "loose": 25, "dense": 40, "packed": 60}
"""Ordinal grades, each from this many nuclei in a patch. Neighbouring grades have no gap."""

CROWDING_PARTS: Parts = {"low": ("sparse", "loose"), "high": ("dense", "packed")}


@dataclass(frozen=True)
class Case:
    """A site. Its test rows are labelled, and follow the class mix of its training rows."""

    name: str
    source: str
    samples: list[Sample]


def read(dataset: str, origin: str) -> list[Sample]:
    folder = SHARED / "data" / dataset
    rows = [row for row in read_csv(folder / "index.csv") if row["origin"] == origin]
    labels = [row.get("label") or crowding(folder / row["instances"]) for row in rows]
    return [
        Sample(row["path"], folder / row["path"], label, row["patient"] or row["path"])
        for row, label in zip(rows, labels, strict=True)
    ]


@cache
def crowding(instances: Path) -> str:
    count = np.count_nonzero(np.unique(np.asarray(Image.open(instances))))
    return [grade for grade, least in CROWDING.items() if count >= least][-1]


def sources() -> dict[str, tuple[list[Sample], Parts]]:
    """Each source's images and taxonomy."""
    colon, face = read("colon", "torino_a")[::2], read("skin", "face")
    graded = read("nuclei", "test")
    return {
        "colon": (colon, {}),
        "colon-4": ([s for s in colon if s.label != "villous"], {}),
        "colon-2": (read("colon", "tampa"), {}),
        "skin": (only(face, COMMON_LESIONS), {}),
        "skin-2": (coarse(face), {}),
        "skin-parts": (coarse(face), SKIN_PARTS),
        "grades": (graded, {}),
        "grades-parts": (coarse(graded, CROWDING_PARTS), CROWDING_PARTS),
    }


def cases(seed: int, scratch: Path) -> Iterator[Case]:
    rng = np.random.default_rng(seed)
    same, other = read("colon", "torino_a")[1::2], read("colon", "torino_b")
    lung, leg = read("lung", "tampa"), read("skin", "lower extremity")
    faded, blurred, zoomed = (restained(same, kind, scratch) for kind in range(3))
    common, adenomas = only(leg, COMMON_LESIONS), ("serrated", "tubular", "villous")
    even_leg = mixed(coarse(leg), {"benign": 1, "malignant": 1}, rng)
    skew = {"normal": 20, "tubular": 20, "adenocarcinoma": 1, "serrated": 1, "villous": 1}

    def case(
        name: str,
        source: str,
        images: Sequence[Sample],
        shots: int = 0,
        *,
        classes: Sequence[str] = (),
        size: int = 700,
        spoil: Callable[[list[Sample]], list[Sample]] = list,
    ) -> Case:
        train, test = split(images, rng)
        return Case(name, source, spoil(labelled(train, shots, classes, size, rng)) + test)

    def wrong(train: list[Sample]) -> list[Sample]:
        rows = [row for row, sample in enumerate(train) if sample.label]
        names = {str(train[row].label) for row in rows}
        for row in rng.permutation(rows)[: round(len(rows) / 10)]:
            label = str(rng.choice(sorted(names - {train[row].label})))
            train[row] = replace(train[row], label=label)
        return train

    def unrelated(images: Sequence[Sample]) -> Callable[[list[Sample]], list[Sample]]:
        junk = [replace(images[row], label=None) for row in rng.permutation(len(images))[:500]]
        return lambda train: [sample for sample in train if sample.label] + junk

    for shots in (0, 10):
        n = f", {shots} shots"
        yield case("tissue, no shift" + n, "colon", same, shots)
        yield case("tissue, other slides" + n, "colon", other, shots)
        yield case("tissue, 20:1" + n, "colon", mixed(same + other, skew, rng), shots)
        yield case("tissue, missing classes" + n, "colon", only(other, adenomas), shots)
        yield case("tissue, one class" + n, "colon", only(same + other, ["tubular"]), shots)
        yield case("tissue, 30 images" + n, "colon", other, min(shots, 3), size=30)
        yield case("tissue, severe stain" + n, "colon", faded, shots)
        yield case("tissue, severe blur" + n, "colon", blurred, shots)
        yield case("tissue, severe zoom" + n, "colon", zoomed, shots)
        yield case("tissue, unrelated images" + n, "colon", other, shots, spoil=unrelated(leg))
        two = only(read("colon", "torino_a"), ["normal", "adenocarcinoma"])
        yield case("tissue, other hospital" + n, "colon-2", two, shots)
        rare = mixed(two, {"normal": 20, "adenocarcinoma": 1}, rng)
        yield case("tissue, other hospital, 20:1" + n, "colon-2", rare, shots)
        yield case("skin, two classes" + n, "skin-2", coarse(leg), shots)
        yield case("skin, balanced" + n, "skin-2", even_leg, shots)
        rare = mixed(coarse(leg), {"benign": 20, "malignant": 1}, rng)
        yield case("skin, 20:1" + n, "skin-2", rare, shots)
        yield case("skin, five classes" + n, "skin", common, shots)
        yield case("skin, missing classes" + n, "skin", only(leg, ["nv", "bkl", "mel"]), shots)
        yield case("skin, one class" + n, "skin", only(leg, ["nv"]), shots)
        yield case("skin, 30 images" + n, "skin-2", even_leg, min(shots, 5), size=30)
        yield case("skin, unrelated images" + n, "skin-2", even_leg, shots, spoil=unrelated(lung))
    for name, source, images, classes in (
        ("tissue, other slides", "colon", other, ()),
        ("tissue, one new class", "colon-4", same, ("villous",)),
        ("tissue, three new classes", "colon-2", same, adenomas),
        ("tissue, another organ", "colon", lung, ()),
        ("skin, subtypes", "skin-parts", leg, ()),
        ("skin, two new classes", "skin", leg, ("df", "vasc")),
    ):
        yield case(f"{name}, 1 shot", source, images, 1, classes=classes)
        yield case(f"{name}, 5 shots", source, images, 5, classes=classes)
        if len(classes) != 1:
            yield case(f"{name}, 10% wrong", source, images, 10, classes=classes, spoil=wrong)
    graded = read("nuclei", "train")
    for shots in (0, 1, 5):
        yield case(f"grades, {shots} shots", "grades", graded, shots)
    yield case("grades, split in two, 5 shots", "grades-parts", graded, 5)


def only(images: Sequence[Sample], classes: Sequence[str]) -> list[Sample]:
    return [image for image in images if image.label in classes]


def coarse(images: Sequence[Sample], parts: Parts = SKIN_PARTS) -> list[Sample]:
    parents = {part: parent for parent in parts for part in parts[parent]}
    return [replace(image, label=parents[str(image.label)]) for image in images]


def mixed(
    images: Sequence[Sample], ratio: Mapping[str, int], rng: np.random.Generator
) -> list[Sample]:
    """The most images that have the classes in this ratio."""
    groups = {name: only(images, [name]) for name in ratio}
    unit = min(len(groups[name]) // share for name, share in ratio.items())
    chosen = ((name, rng.permutation(len(groups[name]))[: unit * ratio[name]]) for name in ratio)
    return [groups[name][row] for name, rows in chosen for row in rows]


def split(images: Sequence[Sample], rng: np.random.Generator) -> tuple[list[Sample], list[Sample]]:
    """Training and test rows: half of each class's patients, or as many more as 300 images take."""
    share = max(0.5, 1.05 * HELD_OUT / len(images))
    usual = {image.patient: str(image.label) for image in images}
    held: set[str] = set()
    for name in sorted(set(usual.values())):
        patients = sorted(patient for patient in usual if usual[patient] == name)
        held.update(rng.permutation(patients)[: round(share * len(patients))])
    while sum(image.patient in held for image in images) < HELD_OUT:
        held.add(rng.choice(sorted(usual.keys() - held)))
    test = [replace(image, split="test") for image in images if image.patient in held]
    return [image for image in images if image.patient not in held], test


def labelled(
    train: list[Sample], shots: int, classes: Sequence[str], size: int, rng: np.random.Generator
) -> list[Sample]:
    """At most ``size`` rows, with labels for ``shots`` of each of ``classes``, or of all."""
    order = [train[row] for row in rng.permutation(len(train))]
    names = classes or sorted({str(image.label) for image in train})
    shown = [image for name in names for image in only(order, [name])[:shots]]
    rest = [replace(image, label=None) for image in order if image not in shown]
    return (shown + rest)[:size]


def restained(images: Sequence[Sample], kind: int, scratch: Path) -> list[Sample]:
    """The images under one of the simulated changes of the `stain` scenario."""
    maker = runpy.run_path(str(MAKE))
    scratch.mkdir(parents=True, exist_ok=True)

    def changed(path: Path) -> Path:
        made = scratch / "restained" / f"{kind}_{path.name}"
        return (
            made if made.exists() else maker["restain"](maker["Row"](path, ""), kind, scratch).path
        )

    return [replace(image, path=changed(image.path)) for image in images]
