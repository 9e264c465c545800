"""Make the benchmarks' sets from the public downloads that docs/benchmarks.md lists.

    python benchmarks/downloads.py DOWNLOADS [SET ...] [--out FOLDER]

Unpack the downloads anywhere below DOWNLOADS. Each set gets reduced images and an index.csv.
A set that is there already is left as it is. Nothing is fetched.
"""

import argparse
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import product
from pathlib import Path
from typing import NamedTuple, TypeVar
from xml.etree import ElementTree

import numpy as np
from data_sets import DATA, read_csv
from PIL import Image
from scipy.io import loadmat

from tada.data import Sample
from tada.data.loading import load_image
from tada.data.tables.spreadsheet import write_csv
from tada.runtime.console import progress, run_command

T = TypeVar("T")

CELLS = ("neutrophil", "lymphocyte", "monocyte", "eosinophil", "basophil")
"""In the order in which Zheng et al. number them, from 1."""

TISSUES = {
    **{"AC": "adenocarcinoma", "H": "normal", "S": "serrated", "T": "tubular", "V": "villous"},
    **{"colon_aca": "adenocarcinoma", "colon_n": "normal", "lung_aca": "lung_adenocarcinoma"},
    **{"lung_scc": "lung_squamous", "lung_n": "lung_benign"},
}
GRADES = ("normal fundus$", "mild non", "moderate non", "severe non", "(severe )?proliferative dia")
FINDINGS = {
    "normal": "normal fundus",
    "diabetes": "(proliferative|diabetic) retinopathy",
    "glaucoma": "glaucoma",
    "cataract": "cataract",
    "amd": "age-related macular",
    "hypertension": "hypertensive",
    "myopia": "myopi",
}
ARTEFACTS = "lens dust|low image quality|image offset|anterior segment|no fundus|invisible"
NUCLEUS_CLASSES = np.array([0, 1, 2, 3, 3, 4, 4, 4], np.uint8)
"""CoNSeP's seven types as its paper merges them: other, inflammatory, epithelial and spindle."""


class Entry(NamedTuple):
    """An image of a set: ``file``, or its part ``box``, which then has a ``name`` of its own."""

    origin: str
    file: Path
    label: str
    patient: str = ""
    name: str = ""
    box: tuple[int, int, int, int] | None = None


class Missing(Exception):
    """A download is not there."""


class Downloads:
    def __init__(self, folder: Path) -> None:
        walked = os.walk(folder.absolute(), followlinks=True)
        self._paths = sorted(
            Path(top, name).as_posix() for top, _, names in walked for name in names
        )

    def files(self, pattern: str) -> dict[str, Path]:
        """By the pattern's group, the files whose path ends so. Of copies, it takes one."""
        matches = filter(None, map(re.compile(f"/{pattern}$", re.IGNORECASE).search, self._paths))
        if found := {match[1]: Path(match.string) for match in matches}:
            return found
        raise Missing(f"no file's path ends in {pattern}")

    def table(self, pattern: str) -> list[dict[str, str]]:
        return read_csv(self.files(f"({pattern})").popitem()[1])


def spaced(items: Sequence[T], most: int) -> list[T]:
    """At most so many, at even steps."""
    count = min(most, len(items))
    return [items[step * len(items) // count] for step in range(count)]


def thinned(entries: Iterable[Entry], most: int) -> list[Entry]:
    """At most so many of each class."""
    classes = defaultdict(list)
    for entry in entries:
        classes[entry.label].append(entry)
    return [entry for members in classes.values() for entry in spaced(members, most)]


def skin(found: Downloads) -> Iterator[Entry]:
    images = found.files(r"(ISIC_\d+)\.jpg")
    for row in found.table(r"HAM10000_metadata(?:\.csv)?"):
        if row["localization"] in ("face", "lower extremity"):
            yield Entry(row["localization"], images[row["image_id"]], row["dx"], row["lesion_id"])


def lc25000(organ: str, most: int, found: Downloads) -> list[Entry]:
    images = found.files(rf"{organ}_\w+/(\w+\.jpeg)")
    rows = (row for row in found.table(r"lc25000_image_groups\.csv") if row["tissue"] == organ)
    entries = (
        Entry("tampa", images[r["filename"]], TISSUES[r["label"]], r["group_id"]) for r in rows
    )
    return thinned(entries, most)


def colon(found: Downloads) -> Iterator[Entry]:
    for origin, part, most in (("torino_a", "training", 600), ("torino_b", "test", 200)):
        files = found.files(rf"images/{part}/\w+/image_([A-Z]+_\d+)\.jpg")
        order = sorted((kind, int(number)) for kind, number in (key.split("_") for key in files))
        yield from thinned((Entry(origin, files[f"{k}_{n}"], TISSUES[k]) for k, n in order), most)
    yield from lc25000("colon", 250, found)


def blood(found: Downloads) -> Iterator[Entry]:
    files = found.files(rf"PBC_dataset_normal_DIB/(?:{'|'.join(CELLS)})/(\w+)\.jpg").values()
    yield from thinned((Entry("pbc", file, file.parent.name) for file in files), 200)
    kinds = {
        int(r["Image"]): r["Category"].lower() for r in found.table(r"dataset-master/labels.csv")
    }
    images = found.files(r"BCCD/JPEGImages/BloodImage_(\d+)\.jpg")
    for number, file in found.files(r"BCCD/Annotations/BloodImage_(\d+)\.xml").items():
        cells = ElementTree.parse(file).findall("object[name='WBC']/bndbox")
        if len(cells) == 1 and kinds.get(int(number)) in CELLS:
            edges = {edge.tag: int(edge.text or 0) for edge in cells[0]}
            middle = np.array([edges[f"{axis}min"] + edges[f"{axis}max"] for axis in "xy"]) // 2
            x, y = (middle - 128).clip(0, (640 - 256, 480 - 256)).tolist()
            yield Entry("bccd", images[number], kinds[int(number)], box=(x, y, x + 256, y + 256))
    for part, origin in enumerate(("jtsc", "cellavision_blog"), 1):
        images = found.files(rf"Dataset {part}/(\d+)\.bmp")
        for number, kind in map(dict.values, found.table(rf"Class Labels of Dataset {part}\.csv")):
            yield Entry(origin, images[number.zfill(3)], CELLS[int(kind) - 1])


def tb(found: Downloads) -> Iterator[Entry]:
    for origin, prefix in (("shenzhen", "CHN"), ("montgomery", "MCU")):
        for name, file in found.files(rf"CXR_png/({prefix}CXR_\d+_[01])\.png").items():
            yield Entry(origin, file, ("normal", "tuberculosis")[int(name[-1])])


def glaucoma(found: Downloads) -> Iterator[Entry]:
    for name, file in found.files(r"(Im\d+_(?:g_)?ACRIMA)\.jpg").items():
        yield Entry("acrima", file, "glaucoma" if "_g_" in name else "normal")
    images = found.files(r"ORIGA/Images_Cropped/(\d+\.jpg)")
    for row in found.table(r"OrigaList\.csv"):
        yield Entry("origa", images[row["Filename"]], ("normal", "glaucoma")[int(row["Glaucoma"])])


def odir(found: Downloads) -> Iterator[tuple[Entry, list[str]]]:
    """Each eye, and its diagnostic keywords but for those about the photograph."""
    images = found.files(r"preprocessed_images/(\d+_\w+\.jpg)")
    for row in found.table(r"full_df\.csv"):
        cell = row[f"{'Left' if 'left' in row['filename'] else 'Right'}-Diagnostic Keywords"]
        words = re.split(r"\s*[,\uff0c]\s*", cell.strip())
        eye = Entry("odir", images[row["filename"]], "", row["ID"])
        yield eye, [word for word in words if word and not re.search(ARTEFACTS, word)]


def retina(found: Downloads) -> Iterator[Entry]:
    graded = []
    for eye, words in odir(found):
        if grades := [n for n, text in enumerate(GRADES) for w in words if re.match(text, w)]:
            graded.append(eye._replace(label=f"grade{max(grades)}"))
    yield from thinned(graded, 250)
    for part in ("training", "testing"):
        images = found.files(rf"1\. Original Images/\w\. {part} Set/(IDRiD_\d\d\d)\.jpg")
        for row in found.table(rf"\w\. IDRiD_Disease Grading_{part} Labels\.csv"):
            name, label = row["Image name"], f"grade{row['Retinopathy grade']}"
            yield Entry("idrid", images[name], label, name=f"{part}_{name}")


def findings(found: Downloads) -> Iterator[Entry]:
    """For each finding in turn, both eyes of 75 further patients who have it."""
    patients = defaultdict(list)
    for eye, words in odir(found):
        named = {next((n for n in FINDINGS if re.search(FINDINGS[n], w)), "other") for w in words}
        if named:
            patients[eye.patient].append(eye._replace(label="|".join(sorted(named))))
    for finding in (*FINDINGS, "other"):
        pairs = {name: eyes for name, eyes in patients.items() if len(eyes) == 2}
        having = [n for n in pairs if any(finding in eye.label.split("|") for eye in pairs[n])]
        for name in spaced(having, 75):
            yield from patients.pop(name)


def bags(found: Downloads) -> Iterator[Entry]:
    for name, file in found.files(r"(ytma\w+)_ccd\.tif").items():
        label = "benign" if "benign" in name else "malignant"
        for row, column in product(range(3), range(4)):
            box = 224 * column, 224 * row, 224 * (column + 1), 224 * (row + 1)
            yield Entry("ucsb", file, label, name, f"{name}_{row}{column}", box)


def idc(found: Downloads) -> Iterator[Entry]:
    patients = defaultdict(list)
    for name, file in found.files(r"(\d+_idx5_x\d+_y\d+_class[01])\.png").items():
        patient = name.partition("_")[0]
        patients[patient].append(Entry("idc", file, ("negative", "idc")[int(name[-1])], patient))
    for name in spaced(list(patients), 205):
        yield from spaced(patients[name], 20)


def write_images(
    read: Callable[[Downloads], Iterable[Entry]], side: int, found: Downloads, folder: Path
) -> None:
    """Reduced to at most ``side`` pixels. The table comes last, so a set is whole or absent."""
    entries, rows = list(read(found)), []
    with progress(folder.name, len(entries)) as advance:
        for origin, file, label, patient, name, box in entries:
            image = load_image(Sample(file.name, file, None, "-"), None if box else side).crop(box)
            image.thumbnail((side, side), Image.Resampling.LANCZOS)
            path = _saved(image, folder, f"{origin}/{name or file.stem}.jpg")
            rows.append((path, label, patient, origin))
            advance(1)
    write_csv(folder / "index.csv", ("path", "label", "patient", "origin"), rows)


def write_nuclei(found: Downloads, folder: Path) -> None:
    """Each field in patches of 256 pixels. Those at its far edges overlap their neighbours."""
    images, rows = found.files(r"Images/((?:train|test)_\d+)\.png"), []
    for name, file in found.files(r"Labels/((?:train|test)_\d+)\.mat").items():
        maps = loadmat(file)
        layers = {
            "images/{}.jpg": np.asarray(Image.open(images[name]).convert("RGB")),
            "instances/{}.png": maps["inst_map"].astype(np.uint16),
            "classes/{}.png": NUCLEUS_CLASSES[maps["type_map"].astype(int)],
        }
        starts = ([*range(0, side - 256, 256), side - 256] for side in maps["inst_map"].shape)
        for number, (y, x) in enumerate(product(*starts)):
            patches = {k: Image.fromarray(v[y : y + 256, x : x + 256]) for k, v in layers.items()}
            paths = [_saved(patches[k], folder, k.format(f"{name}_{number:03}")) for k in patches]
            rows.append((*paths, name, name.partition("_")[0]))
    write_csv(folder / "index.csv", ("path", "instances", "classes", "patient", "origin"), rows)


def _saved(image: Image.Image, folder: Path, path: str) -> str:
    (folder / path).parent.mkdir(parents=True, exist_ok=True)
    image.save(folder / path, quality=90)
    return path


SETS: dict[str, Callable[[Downloads, Path], None]] = {
    **{f.__name__: partial(write_images, f, 256) for f in (blood, tb, glaucoma, retina, findings)},
    **{f.__name__: partial(write_images, f, 224) for f in (colon, bags, idc)},
    "skin": partial(write_images, skin, 200),
    "lung": partial(write_images, partial(lc25000, "lung", 600), 224),
    "nuclei": write_nuclei,
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("downloads", type=Path)
    parser.add_argument("sets", nargs="*", metavar="SET", help=", ".join(SETS))
    parser.add_argument("--out", type=Path, default=DATA, help="by default, that of BENCH_DATA")
    given = parser.parse_args()
    if unknown := [name for name in given.sets if name not in SETS]:
        parser.error(f"there is no set {unknown[0]}. There are: {', '.join(SETS)}")
    if not given.downloads.is_dir():
        parser.error(f"{given.downloads} is not a folder. Unpack the downloads into one")
    found = Downloads(given.downloads)
    for name in given.sets or SETS:
        if (index := given.out / name / "index.csv").exists():
            print(f"{name}: kept, as {index} is there.")
            continue
        try:
            SETS[name](found, index.parent)
            print(f"{name}: {len(read_csv(index)):,} images.")
        except Missing as cause:
            print(
                f"{name}: skipped, as {cause}. Download it and unpack it below {given.downloads}."
            )
        except KeyError as key:
            print(f"{name}: skipped, as the download lacks the file or column {key}. Is it whole?")


if __name__ == "__main__":
    run_command(main)
