"""A benchmark's tables in the docs. A page holds a place for each, between two comments:

    <!-- table: NAME -->
    <!-- end -->

The closing comment records the commit and the machine that measured the table, and
docs/benchmarks.md lists those.
"""

import os
import platform
import re
import subprocess
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

import psutil
from data_sets import ROOT
from filelock import FileLock

from tada.runtime.files import write_whole

DOCS = ROOT / "docs"
SOURCE = ("shared", "client", "server", "sim", "benchmarks", "configs", "requirements.lock")
REPORTING_SEEDS = (0, 1, 2, 3, 4)
_TABLE = re.compile(r"<!-- table: (\S+) -->.*?<!-- end(?:: (.*?); (.*?))? -->", re.DOTALL)


def publish(page: str, name: str, text: str, *, seeds: Iterable[int] = ()) -> None:
    """Print ``text``, and with ``BENCH_PUBLISH=1`` make it the table ``name`` of ``docs/page``.

    Args:
        seeds: Those that were run, if the benchmark takes any. A line under the table names them.
            Only the first so many reporting seeds are published, so none can be picked by result.

    Example:
        >>> publish("bags.md", "bags", markdown(["", "Error"], [["auto", 12.34]]), seeds=[0, 1])
    """
    used = tuple(seeds)
    reporting = used == REPORTING_SEEDS[: len(used)]
    if len(used) > 2 and reporting:
        text += f"\n\nSeeds 0 to {used[-1]}."
    elif used:
        text += f"\n\nSeed{'s' * (len(used) > 1)} {' and '.join(map(str, used))}."
    print(f"{name}:\n\n{text}\n", flush=True)
    if os.environ.get("BENCH_PUBLISH") != "1":
        return
    if not reporting:
        print("Not published: the docs take seeds from 0 up, in order, and at most five.")
        return
    (ROOT / "runs").mkdir(exist_ok=True)
    with FileLock(ROOT / "runs" / "docs.lock"):
        _replace(DOCS / page, name, text, f": {_commit()}; {_machine()}")
        _replace(DOCS / "benchmarks.md", "measured", _origins(), "")


def markdown(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """A table. Floats get one decimal."""
    cells = [[f"{x:.1f}" if isinstance(x, float) else str(x) for x in row] for row in rows]
    lines = [f"| {' | '.join(line)} |" for line in (header, *cells)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def _replace(path: Path, name: str, text: str, note: str) -> None:
    start = f"<!-- table: {name} -->"
    place = re.compile(rf"{re.escape(start)}.*?<!-- end\b.*?-->", re.DOTALL)
    table = f"{start}\n\n{text}\n\n<!-- end{note} -->"
    written, count = place.subn(lambda _: table, path.read_text(encoding="utf-8"))
    if count != 1:
        raise SystemExit(f"{path} must have {start} once, and then <!-- end -->.")
    write_whole(path, written)


def _origins() -> str:
    """Each commit and machine once, with the tables that come from it."""
    tables = defaultdict(list)
    for page in sorted(set(DOCS.glob("*.md")) - {DOCS / "benchmarks.md"}):
        for name, commit, machine in _TABLE.findall(page.read_text(encoding="utf-8")):
            origin = commit or "An earlier one", machine or "Not recorded"
            tables[origin].append(f"[{name}]({page.name})")
    rows = ([*origin, ", ".join(names)] for origin, names in sorted(tables.items()))
    return markdown(["Commit", "Machine", "Tables"], rows)


def _commit() -> str:
    """The last commit that changed any code, so that committing a table does not move it."""

    def git(*words: str) -> str:
        return subprocess.check_output(["git", *words, "--", *SOURCE], cwd=ROOT, text=True).strip()

    return git("log", "-1", "--format=%h") + " with changes" * bool(git("status", "--porcelain"))


def _machine() -> str:
    listing = Path("/proc/cpuinfo")
    named = listing.exists() and re.search(r"model name\s*: (.+)", listing.read_text())
    processor = named[1] if named else platform.machine()
    memory = psutil.virtual_memory().total / 2**30
    return f"{processor}, {os.cpu_count()} cores, {memory:.0f} GiB, {platform.system()}"
