"""What a command or a function costs."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple, TypeVar
from unittest.mock import patch

import psutil

BIN = Path(sys.executable).parent

AVX2 = {
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}
VNNI = {"ONEDNN_MAX_CPU_ISA": "AVX512_CORE_VNNI"}
"""Environments that keep PyTorch's libraries to the instructions of an older CPU."""

T = TypeVar("T")


class Cost(NamedTuple):
    """Seconds on the clock, CPU seconds, and the peak of resident memory."""

    seconds: float
    cpu_seconds: float
    gigabytes: float


def cost_of(*command: str | Path, threads: int | None = None) -> Cost:
    """Run a command, which must succeed, without showing its standard output."""
    environment = os.environ | ({"OMP_NUM_THREADS": str(threads)} if threads else {})
    start = time.perf_counter()
    process = subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    gigabytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
    return Cost(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, gigabytes)


def in_new_process(environment: Mapping[str, str], function: Callable[..., T], *given: Any) -> T:
    """For settings that libraries read once, as they load."""
    with (
        patch.dict(os.environ, environment),
        ProcessPoolExecutor(1, get_context("spawn")) as process,
    ):
        return process.submit(function, *given).result()


def side_by_side(functions: Mapping[str, Callable[[], object]], repeats: int) -> dict[str, float]:
    """Each function's median seconds. They take turns, so that a busy moment costs all alike."""
    seconds: dict[str, list[float]] = {name: [] for name in functions}
    for _ in range(repeats):
        for name, function in functions.items():
            start = _now()
            function()
            seconds[name].append(_now() - start)
    return {name: median(times) for name, times in seconds.items()}


def _now() -> float:
    """With ``OMP_NUM_THREADS=1``, CPU time, workers included: other programs disturb it less."""
    if os.environ.get("OMP_NUM_THREADS") != "1":
        return time.perf_counter()
    return time.process_time() + sum(sum(p.cpu_times()[:2]) for p in psutil.Process().children())
