"""The ten scenarios of docs/accuracy.md, dealt from the public sets.

    python benchmarks/scenarios.py colon --seed 0 --out runs/colon
    tada-sim run runs/colon/scenario.yaml --out runs/colon/auto

OUT also gets truth.csv, with the class of every site image. Only scoring reads it.
"""

import argparse
import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import yaml
from data_sets import Record, centre, lacking
from dealing import by_class, dealt, halved, held_out, with_labels
from laboratories import restained

from tada.data.tables.spreadsheet import write_csv
from tada.runtime.files import write_whole

REAL = ("blood", "tb", "glaucoma", "retina", "grades")
SIMULATED = ("skin", "colon", "lung", "slides", "stain")
NAMES = REAL + SIMULATED
FIVE_LABELS = tuple(f"{name}+5" for name in REAL[:4])

LESIONS = {"benign": ["nv", "bkl", "df", "vasc"], "malignant": ["mel", "bcc", "akiec"]}
SEVERE_GRADES = ("grade3", "grade4")
ADENOMAS = (
    ("serrated", "tubular"),
    ("tubular", "villous"),
    ("villous", "serrated"),
    ("serrated", "tubular", "villous"),
)
"""The new classes that each site of `colon` has labels for."""

_SETS = {
    "grades": ("retina",),
    "slides": ("colon",),
    "stain": ("colon",),
    "lung": ("colon", "lung"),
}
_COLUMNS = ("path", "label", "patient", "split")


@dataclass(frozen=True)
class Parties:
    """Attributes:
    test: The share of a site's patients that is held out.
    shots: How many images of a class a site labels, unless another number is asked for.
    taught: The classes that each site labels. By default, all that it has.
    """

    source: list[Record]
    sites: list[list[Record]]
    test: float = 0.4
    shots: int = 0
    taught: Sequence[Sequence[str]] = ()
    taxonomy: dict[str, list[str]] = field(default_factory=dict)


def sets_of(case: str) -> tuple[str, ...]:
    """The sets that a scenario or a stress case reads, the source's first."""
    first = case.partition("+")[0].split()[0]
    return _SETS.get(first, (first,))


def at_hand(cases: Iterable[str]) -> list[str]:
    """Those whose sets are there. It says which are not."""
    cases = list(cases)
    if missing := lacking(*(name for case in cases for name in sets_of(case))):
        print(f"Skipping what needs these sets, which are missing: {', '.join(missing)}.")
    return [case for case in cases if not lacking(*sets_of(case))]


def white_cells(origin: str) -> list[Record]:
    """Without basophils, which only Barcelona has more than three of."""
    return [record for record in centre("blood", origin) if record.truth != "basophil"]


def benign_or_malignant(origin: str) -> list[Record]:
    kinds = {part: kind for kind, parts in LESIONS.items() for part in parts}
    return [replace(record, truth=kinds[record.truth]) for record in centre("skin", origin)]


def parties(name: str, seed: int, work: Path, shots: int | None = None) -> Parties:
    """A scenario with its splits and labels. ``work`` takes the images that `stain` makes.

    A name such as ``retina-in-3`` deals the scenario's one site out to three, which then federate.
    """
    name, _, parts = name.partition("-in-")
    plan = _plan(name, rng := np.random.default_rng(seed), work)
    if parts:
        plan = replace(plan, sites=dealt(plan.sites[0], int(parts), rng, least=0.9 / int(parts)))
    sites = [held_out(site, plan.test, rng) for site in plan.sites]
    taught = plan.taught or [list(by_class(site)) for site in sites]
    shots = plan.shots if shots is None else shots
    sites = [with_labels(*pair, shots, rng) for pair in zip(sites, taught, strict=True)]
    return replace(plan, sites=sites, shots=shots)


def _plan(name: str, rng: np.random.Generator, work: Path) -> Parties:
    match name:
        case "blood":
            others = [white_cells(origin) for origin in ("bccd", "jtsc", "cellavision_blog")]
            return Parties(white_cells("pbc"), others)
        case "tb":
            return Parties(centre("tb", "shenzhen"), [centre("tb", "montgomery")])
        case "glaucoma":
            return Parties(centre(name, "origa"), dealt(centre(name, "acrima"), 3, rng))
        case "retina":
            return Parties(centre("retina", "odir"), [centre("retina", "idrid")])
        case "grades":
            own, rest = halved(centre("retina", "odir"))
            source = [record for record in own if record.truth not in SEVERE_GRADES]
            sites = [*dealt(rest, 2, rng, least=0.3), centre("retina", "idrid")]
            return Parties(source, sites, shots=10, taught=[SEVERE_GRADES] * 3)
        case "skin":
            legs = centre("skin", "lower extremity")
            return Parties(benign_or_malignant("face"), [legs], 0.2, shots=10, taxonomy=LESIONS)
    tiles = centre("colon", "torino_a")
    match name:
        case "colon":
            sites = dealt(tiles, 4, rng)
            return Parties(centre("colon", "tampa"), sites, 0.2, shots=10, taught=ADENOMAS)
        case "lung":
            return Parties(tiles[::2], dealt(centre("lung", "tampa"), 4, rng), 0.2, shots=10)
        case "slides":
            return Parties(tiles[::2], dealt(centre("colon", "torino_b"), 3, rng))
        case "stain":
            sites = dealt(tiles[1::2], 3, rng)
            return Parties(tiles[::2], [restained(s, n, work) for n, s in enumerate(sites)])
    raise SystemExit(f"There is no scenario {name}. There are: {', '.join(NAMES)}.")


def make_scenario(
    name: str, seed: int, folder: Path, shots: int | None = None, *, blind: bool = False
) -> Path:
    """Write a scenario into ``folder``, and return its file.

    Args:
        blind: Leave the labels of the test rows out of the sites' tables.
    """
    folder = folder.resolve()
    made = parties(name, seed, folder, shots)
    write_csv(
        folder / "source.csv",
        _COLUMNS,
        ((r.path, r.truth, r.patient, r.split) for r in made.source),
    )
    entries, truths, known = [], [], by_class(made.source)
    for number, records in enumerate(made.sites, 1):
        site, rows = f"site-{number}", []
        for r in sorted((_anonymous(r, folder / "images") for r in records), key=lambda r: r.path):
            told = r.labelled or (r.split == "test" and not blind)
            rows.append((r.path, r.truth * told, r.patient, r.split))
            truths.append((site, r.path, r.truth, r.split))
        write_csv(folder / f"{site}.csv", _COLUMNS, rows)
        new = [label for label in by_class(r for r in records if r.labelled) if label not in known]
        entries.append({"name": site, "data": f"{site}.csv", "classes": new})
    write_csv(folder / "truth.csv", ("site", "path", "label", "split"), truths)
    keys = {"name": name, "source": {"data": "source.csv"}, "taxonomy": made.taxonomy}
    stated = {key: value for key, value in keys.items() if value} | {"sites": entries}
    write_whole(folder / "scenario.yaml", yaml.safe_dump(stated, sort_keys=False))
    return folder / "scenario.yaml"


def _anonymous(record: Record, folder: Path) -> Record:
    """Under a hashed name and patient id, since the public ones often spell out the class.

    The folder is part of the name, as two laboratories of `blood` number their files alike.
    """
    stem, patient = (
        text and hashlib.sha256(text.encode()).hexdigest()[:16]
        for text in ("/".join(record.path.parts[-2:]), record.patient)
    )
    folder.mkdir(exist_ok=True)
    (link := folder / f"{stem}{record.path.suffix}").unlink(missing_ok=True)
    link.symlink_to(record.path)
    return replace(record, path=link, patient=patient)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("name", choices=NAMES)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--shots", type=int, help="how many images of a class a site labels")
    parser.add_argument("--blind", action="store_true", help="hide the test rows' labels")
    given = parser.parse_args()
    print(make_scenario(given.name, given.seed, given.out, given.shots, blind=given.blind))


if __name__ == "__main__":
    main()
