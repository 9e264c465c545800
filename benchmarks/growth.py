"""How each command's time and memory grow, from a small job to one of ten times the size.

    python benchmarks/growth.py --out DIR [--tasks NAME ...]

The images are synthetic and the backbone is tiny, so that it does not hide the rest. Each command
runs on one thread, in a fork of a process that has loaded the libraries: start-up does not count.
It fails if a command's time grows more than one and a half times as fast as its job.
"""

import argparse
import os
import sys
import traceback
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from shutil import rmtree

import growth_jobs as jobs
from deployment import ONE_THREAD
from published import markdown, publish

LIBRARIES = (
    "tada.tasks.classification.prepare",
    "tada_sim.audit.run",
    "tada_sim.run",
    "laplace",
    "sklearn.cluster",
)
IMAGES, SLOWEST_GROWTH = 1000, 15
TASKS = {
    "classification": jobs.classification,
    "multilabel": jobs.multilabel,
    "bags": jobs.bags,
    "features": jobs.features,
    "feature-bags": jobs.feature_bags,
    "nuclei": jobs.nuclei,
}
HEADER = ("Task", "Command", "Seconds", "Tenfold", "Peak GB", "Tenfold")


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
    parser.add_argument("--tasks", nargs="+", choices=TASKS, help="only print these")
    options = parser.parse_args()
    os.environ.update(ONE_THREAD)
    for library in LIBRARIES:
        import_module(library)
    out, rows, steep = options.out.absolute(), [], []
    for task in options.tasks or TASKS:
        sizes = {out / f"{task}-{n}": n for n in (IMAGES, 10 * IMAGES)}
        for folder in sizes:
            rmtree(folder, ignore_errors=True)
        for place, pair in enumerate(zip(*map(TASKS[task], sizes, sizes.values()), strict=True)):
            (small, least), (large, most) = (cost_in_fork(work, out / "log") for _, work in pair)
            rows.append(("" if place else task, name := pair[0][0], small, large, least, most))
            print(f"{task}, {name}: {small:.1f} s, {large:.1f} s, {most:.2f} GB", flush=True)
            steep += [f"{task}, {name}"] * (large > SLOWEST_GROWTH * small)
    if not options.tasks:
        publish("speed.md", "growth", markdown(HEADER, rows))
    if steep:
        sys.exit(f"These grow faster than their jobs: {'; '.join(steep)}.")


if __name__ == "__main__":
    main()
