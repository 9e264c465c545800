"""Results that are kept as soon as they are measured, so that an interrupted benchmark goes on.

Each carries a digest of what it was measured with. One with another digest is measured again.
"""

import hashlib
import json
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar

from data_sets import DATA, ROOT
from filelock import FileLock, Timeout

from tada.runtime.files import digest_of, write_whole

PACKAGES = {"tada": "shared", "tada_client": "client", "tada_server": "server", "tada_sim": "sim"}
LIBRARIES = ("torch", "timm", "numpy", "pillow", "scikit-learn")

T = TypeVar("T")


@cache
def digest(*places: Path) -> str:
    """Of the code in these files and folders, the sets' tables and the numerical libraries."""
    files = [f for place in places for f in ([place] if place.is_file() else place.rglob("*.py"))]
    terms = [*map(digest_of, sorted([*files, *DATA.glob("*/index.csv")])), *map(version, LIBRARIES)]
    return hashlib.sha256(" ".join(terms).encode()).hexdigest()[:12]


@cache
def code_in_use() -> str:
    """The digest of the benchmark modules and TADA's packages that this process has imported."""
    names = {*sys.modules, Path(sys.argv[0]).stem}
    own = sorted(path for path in (ROOT / "benchmarks").glob("*.py") if path.stem in names)
    return digest(*own, *(ROOT / place for name, place in PACKAGES.items() if name in sys.modules))


def kept(path: Path, measure: Callable[[], Any]) -> Any:
    """The result in ``path``, measured first unless this code has, in whichever process."""
    code = code_in_use()
    with lock(path):
        stored = json.loads(path.read_bytes()) if path.exists() else None
        if not isinstance(stored, dict) or stored.get("code") != code:
            write_whole(path, json.dumps({"code": code, "result": measure()}))
        return json.loads(path.read_bytes())["result"]


def shared_out(folder: Path, jobs: Mapping[str, Callable[[], T]]) -> dict[str, T]:
    """Every job's result. Those that another process is busy with are put off to the end.

    A job must keep its results, so that it costs nothing once another process has done it.
    """
    found = {}
    for timeout in (0, -1):
        for name in [name for name in jobs if name not in found]:
            with suppress(Timeout), lock(folder / f"job {name}").acquire(timeout):
                found[name] = jobs[name]()
    return {name: found[name] for name in jobs}


def lock(path: Path) -> FileLock:
    path.parent.mkdir(parents=True, exist_ok=True)
    return FileLock(f"{path}.lock")
