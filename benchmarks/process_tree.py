"""What a command costs together with all the processes that it starts. Linux only."""

import os
import subprocess
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryFile

import psutil
from timing import Cost

SAMPLE_SECONDS = 0.5


def tree_cost(command: Sequence[str | Path], environment: Mapping[str, str]) -> Cost:
    """Run a command, which must succeed. Its output is shown only if it fails.

    Memory is the largest sampled sum of proportional set sizes, so a shared library counts once.
    """
    with TemporaryFile("w+") as log, ThreadPoolExecutor(1) as thread:
        start, peak = time.perf_counter(), 0
        root = psutil.Popen(command, env=os.environ | environment, stdout=log, stderr=log)
        ended = thread.submit(lambda: (os.wait4(root.pid, 0), time.perf_counter()))
        while wait([ended], SAMPLE_SECONDS).not_done:
            with suppress(psutil.NoSuchProcess, ProcessLookupError):
                tree = [root, *root.children(recursive=True)]
                peak = max(peak, sum(map(_memory, tree)))
        (_, status, usage), end = ended.result()
        if code := os.waitstatus_to_exitcode(status):
            log.seek(0)
            print(log.read())
            raise subprocess.CalledProcessError(code, command)
    return Cost(end - start, usage.ru_utime + usage.ru_stime, peak / 1e9)


def _memory(process: psutil.Process) -> int:
    try:
        return process.memory_full_info().pss
    except psutil.Error:  # It has just ended.
        return 0
