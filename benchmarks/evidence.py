"""Coverage of prediction sets, drift alarms and the time that `serve` adds, on real centres.

    python benchmarks/evidence.py --out runs/bench

Each centre but the source's adapts alone with the default settings and no labels. Its patients are
then split at random, 200 times.
"""

import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import median

import httpx
import numpy as np
from data_sets import DATA
from direct import Bench, arguments
from PIL import Image
from published import markdown, publish
from results import kept, shared_out
from scenarios import at_hand

from tada.adaptation.task import current_model
from tada.data import DataSettings, Sample, read_samples
from tada.data.tables.spreadsheet import write_csv
from tada.recipe import Recipe
from tada.scores.conformal import PredictionSets
from tada.scores.drift import Reference
from tada.scores.metrics import positions
from tada.tasks.classification.model import Classifier
from tada.tasks.preparing import prepare
from tada_client.site.folder import Site

CENTRES = {
    "blood": ("pbc", "bccd", "jtsc", "cellavision_blog"),
    "tb": ("shenzhen", "montgomery"),
    "glaucoma": ("origa", "acrima"),
    "retina": ("odir", "idrid"),
    "colon": ("torino_a", "tampa"),
}
"""The first is the source."""

DRAWS, BATCH, MOST_IMAGES, ERRORS = 200, 100, 400, (0.1, 0.05)
HEADER = (
    *("Centre", "Images", "Coverage at 90", "Set size", "At 95", "Set size"),
    *("False alarms", "Caught"),
)


def images_of(name: str, centre: str) -> list[Sample]:
    settings = DataSettings(data=DATA / name / "index.csv", where={"origin": (centre,)})
    samples = read_samples(settings)
    return [samples[i] for i in np.random.default_rng(0).permutation(len(samples))[:MOST_IMAGES]]


def adapted(folder: Path, samples: list[Sample], package: Path, cache: Path) -> Classifier:
    rows = ([s.path, "", s.patient] for s in samples)
    write_csv(folder / "images.csv", ("path", "label", "patient"), rows)
    (folder / "config.yaml").write_text(f"name: site\ndata: images.csv\ncache: {cache}\n")
    site = Site(folder / "config.yaml")
    site.adapt_alone(site.keep_package(package), Recipe())
    model = current_model(folder)
    assert isinstance(model, Classifier)
    return model


def halves(patients: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The shuffled rows of a random half of the patients, and of the others."""
    rng, names = np.random.default_rng(0), np.unique(patients)
    for _ in range(DRAWS):
        first = np.isin(patients, rng.permutation(names)[: len(names) // 2])
        yield rng.permutation(np.flatnonzero(first)), rng.permutation(np.flatnonzero(~first))


def coverage(model: Classifier, samples: list[Sample], cache: Path) -> list[str]:
    probabilities = model.examine(samples, cache)[1].probabilities
    truth = positions([str(sample.label) for sample in samples], model.classes)
    patients, cells = np.array([sample.patient for sample in samples]), []
    for error in ERRORS:
        covered, sizes = [], []
        for first, rest in halves(patients):
            rows = first[:BATCH]
            sets = PredictionSets.calibrated(
                probabilities[rows], truth[rows], patients[rows], error
            )
            members = sets.members(probabilities[rest])
            covered.append(members[np.arange(len(rest)), truth[rest]].mean())
            sizes.append(members.sum(axis=1).mean())
        cells.append(f"{100 * np.mean(covered):.1f} ± {100 * np.std(covered):.1f}")
        cells.append(f"{np.mean(sizes):.1f}")
    return cells


def alarms(model: Classifier, own: str, centres: dict[str, list[Sample]], cache: Path) -> list[str]:
    """The share of batches with an alarm: the centre's own, and the lowest of another centre's."""
    features = {
        centre: model.examine(samples, cache)[0].features[np.arange(len(samples))].cpu().numpy()
        for centre, samples in centres.items()
    }
    patients = {centre: np.array([s.patient for s in centres[centre]]) for centre in centres}
    rng, found = np.random.default_rng(0), dict.fromkeys(centres, 0)
    for first, rest in halves(patients[own]):
        reference = Reference.of(features[own][first], patients[own][first].tolist())
        for centre in centres:
            rows = (rest if centre == own else rng.permutation(len(centres[centre])))[:BATCH]
            found[centre] += reference.drift(
                features[centre][rows], list(patients[centre][rows])
            ).found
    return [f"{found.pop(own) / DRAWS:.1%}", f"{min(found.values()) / DRAWS:.1%}"]


def serving_time(site: Path, image: Path) -> str:
    """Requests alternate with the model's own calls, so that both meet the same load."""
    model = current_model(site)
    assert isinstance(model, Classifier)
    command = [sys.executable, "-uc", "from tada_client.cli import main; main()", "serve"]
    options = ["--site", str(site / "config.yaml"), "--port", "0"]
    with subprocess.Popen([*command, *options], stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout
            url = server.stdout.readline().split()[2].rstrip(",")
            token = {"Authorization": f"Bearer {(site / 'keys/serve.token').read_text().strip()}"}
            body, picture, served, alone = image.read_bytes(), Image.open(image), [], []
            with httpx.Client(headers=token, trust_env=False, timeout=60) as http:
                for _ in range(100):
                    start = time.perf_counter()
                    http.post(f"{url}/predict", content=body).raise_for_status()
                    served.append((middle := time.perf_counter()) - start)
                    model.predict([picture])
                    alone.append(time.perf_counter() - middle)
        finally:
            server.terminate()
    return (
        f"The median of 100 requests is {1e3 * median(served):.0f} ms, "
        f"of which the model takes {1e3 * median(alone):.0f} ms."
    )


def measure(name: str, out: Path, cache: Path) -> list[list[object]]:
    centres = {centre: images_of(name, centre) for centre in CENTRES[name]}
    source, *others = centres
    prepare(centres[source], Recipe(), package := out / f"{name}.safetensors", cache=cache)
    lines: list[list[object]] = []
    for centre in others:
        shutil.rmtree(site := out / centre, ignore_errors=True)
        model = adapted(site, samples := centres[centre], package, cache)
        figures = coverage(model, samples, cache) + alarms(model, centre, centres, cache)
        lines.append([f"{name}, {centre}", len(samples), *figures])
    return lines


def main() -> None:
    bench, names = Bench.of(arguments(__doc__, seeds=False).parse_args()), at_hand(CENTRES)
    if not names:
        return
    out = bench.out / "evidence"
    jobs = {
        n: partial(kept, out / f"{n}.json", partial(measure, n, out, bench.cache)) for n in names
    }
    lines = [line for found in shared_out(out, jobs).values() for line in found]
    publish("evaluate.md", "evidence", markdown(HEADER, lines))
    centre = CENTRES[names[-1]][-1]
    timed = partial(serving_time, out / centre, images_of(names[-1], centre)[0].path)
    publish("evaluate.md", "serving", kept(out / f"serving {centre}.json", timed))


if __name__ == "__main__":
    main()
