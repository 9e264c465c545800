"""How many times faster or smaller TADA is than the usual way, on six paths.

    python benchmarks/speed.py --out runs/bench/speed.json [KEY ...]

The file gets one ratio for each key, and KEY_avx2 where a CPU with only AVX2 was imitated too. What
each ratio was computed from is kept beside it, in NAME-details.json, as soon as it is measured. A
later run measures the keys that it is given, or without any those that are still missing.
The other side of `adaptation` is a key of its own, `fine_tuning`, since it takes long.
"""

import argparse
import json
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from data_sets import lacking
from published import markdown, publish

from tada.runtime.files import write_whole
from tada.runtime.offline import stay_offline


class Comparison(NamedTuple):
    """``function(folder)`` of ``module`` gives the cost of ``ours`` and of the ``alternative``."""

    module: str
    function: str
    alternative: str = ""
    target: float = 0


COMPARISONS = {
    "adaptation": Comparison("speed_adaptation", "adaptation", "Fine-tuning with BackPACK", 20),
    "gradient_step": Comparison("speed_methods", "gradient_step", "BackPACK, then projection", 10),
    "uncertainty": Comparison("speed_methods", "uncertainty", "laplace-torch", 100),
    "embedding": Comparison("speed_embedding", "embedding", "timm with a DataLoader", 2),
    "round": Comparison("speed_federation", "round_time", "Stock Flower", 5),
    "bytes": Comparison("speed_federation", "bytes_sent", "FedAvg", 100),
    "fine_tuning": Comparison("speed_adaptation", "fine_tuning"),
}
NEED_IMAGES = {"adaptation", "fine_tuning"}
VARIANTS = ("avx2", "single_steps", "higher_rank")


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
        if key in NEED_IMAGES and lacking("skin"):
            print(f"{key}: skipped, as it needs the set skin.")
            continue
        module, function, *_ = COMPARISONS[key]
        with TemporaryDirectory() as work:
            details[key] = getattr(import_module(module), function)(Path(work))
        write_whole(record, json.dumps(details, indent=2) + "\n")
    ratios, rows = {}, []
    for key, variant, ours, theirs, unit in _costs(details):
        if variant in ("", "avx2"):
            ratios[f"{key}_{variant}".rstrip("_")] = theirs / ours
        name, (*_, alternative, target) = (
            f"`{key}`" + f", `{variant}`" * bool(variant),
            COMPARISONS[key],
        )
        sides = _amount(ours, unit), f"{alternative}: {_amount(theirs, unit)}"
        rows.append((name, *sides, theirs / ours, target if variant in ("", "avx2") else ""))
    write_whole(options.out, json.dumps(ratios, indent=2) + "\n")
    text = markdown(["Key", "TADA", "Alternative", "Ratio", "Target"], rows)
    if details.keys() >= NEED_IMAGES:
        scores = (f"{details[key]['macro_f1']:.1f}" for key in ("adaptation", "fine_tuning"))
        text += f"\n\nIn `adaptation`, macro-F1 is {' against '.join(scores)}."
    publish("speed.md", "speed", text)


def _costs(details: dict[str, Any]) -> Iterator[tuple[str, str, float, float, str]]:
    """The key, the variant, both sides' costs and their unit, wherever both are measured."""
    for key in COMPARISONS:
        main = details.get("fine_tuning", {}) if key == "adaptation" else {}
        main = main | details.get(key, {})
        for variant in ("", *(name for name in VARIANTS if name in main)):
            if {"ours", "alternative"} <= (found := main | main.get(variant, {})).keys():
                yield key, variant, found["ours"], found["alternative"], found["unit"]


def _amount(value: float, unit: str) -> str:
    if unit == "bytes":
        return f"{value / 1e6:.3g} MB"
    return f"{1000 * value:.3g} ms" if value < 0.1 else f"{value:.3g} s"


if __name__ == "__main__":
    main()
