"""The CUDA tests, and embedding and adapting timed beside plain PyTorch, in under 8 minutes.

    python benchmarks/gpu.py [--device cuda:1] [--out FOLDER]

It needs no network and no installed TADA: the images are synthetic, and the weights are random.
"""

import argparse
import os
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
SECONDS, SECONDS_FOR_TIMING = 460, 200
NEEDED = {
    **{name: name for name in ("torch", "timm", "pydantic", "rich", "pytest", "tifffile")},
    "backpack": "backpack-for-pytorch",
    "charset_normalizer": "charset-normalizer",
    "laplace": "laplace-torch",
    "skimage": "scikit-image",
    "sklearn": "scikit-learn",
}
"""Modules and their packages. The tests that need Flower, Opacus or ONNX skip without them."""


def main() -> None:
    parser = argparse.ArgumentParser(description=(__doc__ or "").partition("\n")[0])
    parser.add_argument("--device", default="cuda", help="To time on. The tests take cuda:0.")
    parser.add_argument("--out", type=Path, default=Path("runs/bench/gpu"))
    parser.add_argument("--small", action="store_true", help="A tiny model, to try this script.")
    given = parser.parse_args()
    if missing := [package for module, package in NEEDED.items() if not find_spec(module)]:
        sys.exit(f"This needs: pip install {' '.join(missing)}")
    out, end = given.out.absolute(), time.monotonic() + SECONDS
    out.mkdir(parents=True, exist_ok=True)
    timing = ["benchmarks/gpu_timing.py", given.device, out / "gpu.json", *["small"] * given.small]
    tests = ["-m", "pytest", "tests/devices/test_cuda.py", "-v", "-ra", "--tb=short"]
    passed = {
        "timing": succeeds(timing, SECONDS_FOR_TIMING),
        "tests": succeeds([*tests, f"--junitxml={out / 'tests.xml'}"], end - time.monotonic()),
    }
    if failed := [name for name in passed if not passed[name]]:
        sys.exit(f"Failed: {' and '.join(failed)}.")


def succeeds(arguments: list[str | Path], seconds: float) -> bool:
    sources = [str(ROOT / folder) for folder in ("shared", "client", "server", "sim")]
    path = os.pathsep.join(filter(None, [*sources, os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"PYTHONPATH": path, "HF_HUB_OFFLINE": "1", "PYTHONUNBUFFERED": "1"}
    try:
        command = [sys.executable, *map(str, arguments)]
        return not subprocess.run(command, cwd=ROOT, env=environment, timeout=seconds).returncode
    except subprocess.TimeoutExpired:
        print(f"\nStopped after {seconds:.0f} s.")
        return False


if __name__ == "__main__":
    main()
