"""Run the benchmarks, most important first, and write their tables into the docs.

    python benchmarks/run.py [PART ...] [--jobs 2]

An interrupted run goes on where it stopped. docs/benchmarks.md describes the parts.
"""

import argparse
import fcntl
import os
import shlex
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from threading import Event
from typing import Literal, NamedTuple

from data_sets import DATA, ROOT, lacking
from filelock import Timeout
from results import PACKAGES, digest, lock

SETS = (
    *("blood", "tb", "glaucoma", "retina", "skin", "colon", "lung"),
    *("findings", "bags", "idc", "nuclei"),
)


class Part(NamedTuple):
    """Attributes:
    command: A script with its arguments, in which ``{out}`` and ``{cache}`` are filled in.
    mode: Workers divide a "shared" part, which keeps its own results and leaves out what it has no
        sets for. One worker takes a "whole" part. A "timed" one has the machine to itself.
    sets: Without all of these, the part is skipped.
    """

    command: str
    mode: Literal["shared", "whole", "timed"] = "shared"
    sets: tuple[str, ...] = ()


FOLDERS = "--out {out} --cache {cache}"
AUDIT = "--cache {cache} --audit --seeds 0 1"
PARTS = {
    "baselines": Part(f"accuracy.py {FOLDERS} --tables baselines five-labels ordered"),
    "stress": Part(f"stress.py {FOLDERS}"),
    "checkpoints": Part(f"accuracy.py {FOLDERS} --tables checkpoints"),
    "federation": Part(f"accuracy.py {FOLDERS} --tables federation"),
    "ablation": Part(f"accuracy.py {FOLDERS} --tables ablation"),
    "constants": Part(f"constants.py {FOLDERS}"),
    "papers": Part(f"accuracy.py {FOLDERS} --tables papers"),
    "evidence": Part(f"evidence.py {FOLDERS}"),
    "labelling": Part(f"labelling.py {FOLDERS}"),
    "findings": Part("findings.py --cache {cache}", "whole", ("findings",)),
    "bags": Part("bags.py --cache {cache}", "whole", ("colon", "idc", "bags")),
    "findings-audit": Part(f"findings.py {AUDIT}", "whole", ("findings",)),
    "bags-audit": Part(f"bags.py {AUDIT}", "whole", ("colon",)),
    "privacy": Part(
        f"privacy.py {FOLDERS} --seeds 0 --scenarios colon "
        "--settings defaults 'package epsilon 4' 'sites epsilon 4'",
        "whole",
        ("colon", "skin", "retina"),
    ),
    "arithmetic": Part(f"accuracy.py {FOLDERS} --tables arithmetic"),
    "nuclei": Part(f"nuclei.py {FOLDERS}", sets=("nuclei",)),
    "speed": Part("speed.py --out {out}/speed.json", "timed"),
    "flare": Part("flare.py --out {out}/flare.json", "timed", ("colon", "blood", "glaucoma")),
    "deployment": Part(f"deployment.py {FOLDERS}", "timed"),
    "growth": Part("growth.py --out {out}", "timed"),
    "many-sites": Part(f"many_sites.py {FOLDERS}", "timed", ("colon",)),
    "many-tiles": Part("many_tiles.py", "timed"),
    "million": Part("million.py", "timed"),
}


class Run:
    """Any number of workers, of any number of processes, can go through the same folder."""

    def __init__(self, out: Path, cache: Path, *, publish: bool) -> None:
        self.out, self.cache, self.publish = out, cache, publish
        self.code = digest(*(ROOT / name for name in ("benchmarks", *PACKAGES.values())))
        self.failed: set[str] = set()
        self.stopped = Event()

    def work(self, names: list[str]) -> None:
        for name in names:
            if PARTS[name].mode == "shared":
                self._call(name, self.out)
                continue
            own = self.out / f"{name}-{self.code}"
            done = own / ("published" if self.publish else "done")
            with suppress(Timeout), lock(own).acquire(0):
                if not done.exists() and name not in self.failed and self._call(name, own):
                    done.touch()

    def _call(self, name: str, out: Path) -> bool:
        script, *words = shlex.split(PARTS[name].command)
        command = [sys.executable, str(ROOT / "benchmarks" / script)]
        command += [word.format(out=out, cache=self.cache) for word in words]
        timed, environment = PARTS[name].mode == "timed", dict(os.environ)
        environment |= {"BENCH_PUBLISH": "1" * self.publish}
        if not timed:  # Rounding depends on the number of threads.
            environment |= {f"{pool}_NUM_THREADS": "1" for pool in ("OMP", "MKL", "OPENBLAS")}
        out.mkdir(parents=True, exist_ok=True)
        with (self.out / "machine.lock").open("w") as machine:
            fcntl.flock(machine, fcntl.LOCK_EX if timed else fcntl.LOCK_SH)
            if self.stopped.is_set():
                return False
            start = time.monotonic()
            status = subprocess.run(command, env=environment).returncode
        outcome = f"failed with status {status}" if status else "finished"
        print(f"{name}: {outcome} after {(time.monotonic() - start) / 60:.1f} minutes.", flush=True)
        if status:
            self.failed.add(name)
        return not status


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--out", type=Path, default=ROOT / "runs/bench")
    parser.add_argument("--cache", type=Path, help="the feature cache; by default OUT/cache")
    parser.add_argument("--jobs", type=int, default=1, help="how many processes work at once")
    parser.add_argument("--publish", action=argparse.BooleanOptionalAction, default=True)
    given = parser.parse_args()
    if unknown := [name for name in given.parts if name not in PARTS]:
        parser.error(f"there is no part {unknown[0]}. There are: {', '.join(PARTS)}")
    if missing := lacking(*SETS):
        print(f"{DATA} lacks: {', '.join(missing)}. docs/benchmarks.md says how to make them.")
    names = []
    for name in given.parts or PARTS:
        if missing := lacking(*PARTS[name].sets):
            print(f"{name}: skipped, as it needs {', '.join(missing)}.", flush=True)
        else:
            names.append(name)
    out = given.out.absolute()
    run = Run(out, (given.cache or out / "cache").absolute(), publish=given.publish)
    with ThreadPoolExecutor(given.jobs) as workers:
        try:
            list(workers.map(run.work, [names] * given.jobs))
        except KeyboardInterrupt:
            run.stopped.set()
            sys.exit("Stopped. The same command goes on from here.")
    if run.failed:
        sys.exit(f"Failed: {', '.join(sorted(run.failed))}.")


if __name__ == "__main__":
    main()
