"""How each command's time and memory grow, from a small job to one of ten times the size.

    python benchmarks/growth.py --out DIR [--images 2000]

The images are synthetic and the backbone is tiny, so that it does not hide the rest. Each command
runs on one thread, in a fork of a process that has loaded the libraries: start-up does not count.
It fails if a command's time grows more than one and a half times as fast as its job.
"""

import argparse
import os
import runpy
import sys
import traceback
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from pathlib import Path
from shutil import rmtree

import numpy as np
from deployment import ONE_THREAD, call
from tiny_sites import COLUMNS, SIDE, TINY_MODEL, write_sites

from tada.data.tables.spreadsheet import write_csv
from tada_client.cli import app as client
from tada_server.cli import app as server
from tada_sim.cli import app as simulator

LIBRARIES = (
    "tada.tasks.classification.prepare",
    "tada_sim.audit.run",
    "tada_sim.run",
    "laplace",
    "sklearn.cluster",
)
SITES = ("site-1", "site-2", "site-3")
SLOWEST_GROWTH = 15

Job = tuple[str, Callable[[], object]]


def classification(folder: Path, images: int) -> Iterator[Job]:
    """A source, a site and a federation of so many images each. Later jobs use earlier results."""
    scenario = write_sites(folder, sites=len(SITES), images=images // len(SITES), source=images)
    tables = ((folder / f"{name}.csv").read_text("utf-8-sig").splitlines()[1:] for name in SITES)
    write_csv(folder / "all.csv", COLUMNS, (row.split(",") for table in tables for row in table))
    fed, home, run = folder / "fed", folder / "site", folder / "run"
    site, package = ("--site", home / "config.yaml"), fed / "package.safetensors"
    call(server, "init", fed, "--host=127.0.0.1", "--port=8443", f"--set=model={TINY_MODEL}")
    call(client, "init", home, "--name", "site", "--data", folder / "all.csv")

    yield "prepare", partial(call, server, "prepare", fed, "--data", folder / "source.csv")
    yield "check", partial(call, client, "check", *site)
    yield "adapt", partial(call, client, "adapt", *site, "--package", package)
    yield "label", partial(label, home / "config.yaml")
    predict = partial(call, client, "predict", *site)
    yield "predict a folder", partial(predict, folder / "source", "--out", folder / "p.csv")
    slide = slide_of(folder / "slide.tif", images)
    yield "predict a slide", partial(predict, slide, "--out", folder / "map.geojson", "--mpp=0.5")
    yield "export", partial(call, client, "export", *site)
    yield "forget", partial(call, client, "forget", "site-1/synthetic-0000000.png", *site)
    yield (
        "run",
        partial(call, simulator, "run", scenario, "--out", run, f"--set=prepared={package}"),
    )
    yield "report", partial(report, run)
    yield "audit", partial(call, simulator, "audit", scenario, "--out", run, "--splits=1")


def nuclei(folder: Path, images: int) -> Iterator[Job]:
    """A hundredth as many fields of 96 pixels at each site, and a slide that is full of nuclei."""
    import tifffile

    from tada.nuclei import synthetic

    fields = images // 100
    scenario = synthetic.write_scenario(folder, small=True, train=fields, test=fields // 2)
    run, side = folder / "run", round((500 * images) ** 0.5)
    patch = np.asarray(synthetic.field(np.random.default_rng(0), (480, 480))[0])
    pixels = np.tile(patch, (side // 480 + 1, side // 480 + 1, 1))[:side, :side]
    tifffile.imwrite(slide := folder / "slide.tif", pixels, tile=(256, 256), compression="zlib")

    yield "nuclei: run", partial(call, simulator, "run", scenario, "--out", run)
    yield "nuclei: report", partial(report, run)
    site = "--site", run / "sites/site-1/config.yaml"
    numbers = f"--set=class_numbers={dict(enumerate(synthetic.CLASSES, 1))}"
    call(client, "init", folder / "new", "--name=new", "--data", folder / "source.csv", numbers)
    yield "nuclei: check", partial(call, client, "check", "--site", folder / "new/config.yaml")
    predict = partial(call, client, "predict", *site, "--out", folder / "found.csv")
    yield "nuclei: predict a table", partial(predict, folder / "source.csv")
    yield "nuclei: predict a slide", partial(predict, slide, "--slide-mpp=0.5")


def label(config: Path) -> None:
    """What the page asks of its server: the first view, and ten answers."""
    from tada_client.labelling.requests import Change, Show
    from tada_client.labelling.session import Session
    from tada_client.site.folder import Site

    session = Session.at(Site(config))
    for _ in range(10):
        view = session.view(Show())
        session.change([Change(image=view["images"][0]["id"], label=view["classes"][0]["name"])])


def report(run: Path) -> None:
    """Scores, intervals and pages, which every run ends with."""
    from tada_client.site.outcome import write_report
    from tada_sim.results import summarise

    summarise(run, name="report", sites=SITES)
    for name in SITES:
        write_report(run / "sites" / name)


def slide_of(path: Path, tiles: int, side: int = SIDE) -> Path:
    """A square of so many tiles of tissue, on a slide that is twice as wide."""
    files = runpy.run_path(str(Path(__file__).parents[1] / "tests/sample_files.py"))
    width = round(tiles**0.5) * side
    return files["write_slide"](path, (2 * width,) * 2, [(0, 0, width, width, (220, 130, 180))])


def cost_in_fork(work: Callable[[], object], log: Path) -> tuple[float, float]:
    """CPU seconds, and the peak of resident gigabytes."""
    if not (child := os.fork()):
        try:
            os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), sys.stderr.fileno())
            work()
            os._exit(0)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
    _, status, usage = os.wait4(child, 0)
    if status:
        sys.exit(log.read_text())
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--images", type=int, default=2000, help="The small size.")
    tasks = {"classification": classification, "nuclei": nuclei}
    parser.add_argument("--tasks", nargs="+", choices=tasks, default=list(tasks))
    options = parser.parse_args()
    os.environ.update(ONE_THREAD)
    for library in LIBRARIES:
        import_module(library)
    out, steep = options.out.absolute(), []
    print("| Command | CPU seconds | Tenfold | Growth | Peak GB | Tenfold |")
    print("|---" * 6 + "|")
    for task in options.tasks:
        sizes = {out / f"{task}-{n}": n for n in (options.images, 10 * options.images)}
        for folder in sizes:
            rmtree(folder, ignore_errors=True)
        for jobs in zip(*map(tasks[task], sizes, sizes.values()), strict=True):
            (small, least), (large, most) = (cost_in_fork(work, out / "log") for _, work in jobs)
            name, growth = jobs[0][0], large / small
            print(
                f"| {name} | {small:.1f} | {large:.1f} | {growth:.1f} | {least:.2f} | {most:.2f} |",
                flush=True,
            )
            steep += [name] * (growth > SLOWEST_GROWTH)
    if steep:
        sys.exit(f"These grow faster than their jobs: {', '.join(steep)}.")


if __name__ == "__main__":
    main()
