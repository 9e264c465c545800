"""How many times faster or smaller TADA is than the usual way, on six paths.

    python benchmarks/speed.py --out runs/bench/speed.json [KEY ...]

The file gets one ratio for each key. What each ratio was computed from is kept beside it, in
NAME-details.json, as soon as it is measured. A later run measures the keys that it is given, or
without any those that are still missing.
"""

import argparse
import json
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from tada.runtime.files import write_whole
from tada.runtime.offline import stay_offline


class Comparison(NamedTuple):
    """``function(folder)`` of ``module`` gives the cost of ``ours`` and of the ``alternative``."""

    module: str
    function: str
    target: float


COMPARISONS = {
    "gradient_step": Comparison("speed_methods", "gradient_step", 10),
    "uncertainty": Comparison("speed_methods", "uncertainty", 100),
    "embedding": Comparison("speed_embedding", "embedding", 2),
    "round": Comparison("speed_federation", "round_time", 5),
    "bytes": Comparison("speed_federation", "bytes_sent", 100),
    "adaptation": Comparison("speed_adaptation", "adaptation", 20),
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("keys", nargs="*", metavar="KEY", help=", ".join(COMPARISONS))
    options = parser.parse_args()
    if unknown := set(options.keys) - set(COMPARISONS):
        parser.error(f"no such key: {', '.join(sorted(unknown))}")
    stay_offline()
    record = options.out.with_name(f"{options.out.stem}-details.json")
    details: dict[str, Any] = json.loads(record.read_bytes()) if record.exists() else {}
    for key in options.keys or [key for key in COMPARISONS if key not in details]:
        module, function, _ = COMPARISONS[key]
        with TemporaryDirectory() as work:
            details[key] = getattr(import_module(module), function)(Path(work))
        _write(details, record, options.out)
    for key, ratio in _write(details, record, options.out).items():
        found, target = details[key], COMPARISONS[key].target
        sides = f"{found['ours']:,.4g} against {found['alternative']:,.4g} {found['unit']}"
        print(f"{key}: {ratio:,.2f} (target {target}); {sides}")


def _write(details: dict[str, Any], record: Path, out: Path) -> dict[str, float]:
    ratios = {key: found["alternative"] / found["ours"] for key, found in details.items()}
    write_whole(record, json.dumps(details, indent=2) + "\n")
    write_whole(out, json.dumps(ratios, indent=2) + "\n")
    return ratios


if __name__ == "__main__":
    main()
