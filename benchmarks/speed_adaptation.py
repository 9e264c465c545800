"""One site from images to predictions: ``tada-client adapt`` against whole-network fine-tuning.

Both start from the same backbone, in a new process, with one thread and no cached features. The
site is a part of the ``skin`` scenario, which is the setting of TADA's paper. As in the paper, the
alternative does not pay for a close-up of each image.
"""

import random
import sys
from pathlib import Path
from typing import Any, cast

from data_sets import read_csv
from scenarios import make_scenario
from scoring import test_scores
from timing import BIN, cost_of

from tada.adaptation.task import load_model
from tada.data import DataSettings, read_samples
from tada.data.tables.spreadsheet import write_csv
from tada.tasks.classification.inference import predict_samples
from tada.tasks.classification.model import Classifier
from tada.tasks.preparing import prepare
from tada_sim.scenario import load_scenario

HERE = Path(__file__).resolve().parent
IMAGES = 400


def adaptation(work: Path) -> dict[str, Any]:
    """CPU seconds; and, outside the timing, macro-F1 on all the scenario's test images."""
    file, table, tuned = make_scenario("skin", 0, work), work / "part.csv", work / "tuned"
    _write_part(work / "site-1.csv", table)
    package, plain = _package(file, "default"), _package(file, "plain", "model.centred=false")
    ours, float32 = (_adapt(work / device, table, package) for device in ("auto", "cpu"))
    theirs = cost_of(sys.executable, HERE / "speed_fine_tuning.py", table, plain, tuned, threads=1)

    test = [s for s in read_samples(DataSettings(data=work / "site-1.csv")) if s.split == "test"]
    models = {
        "ours": load_model(work / "auto" / "models" / "current.safetensors", package.parent),
        "alternative": load_model(tuned / "model.safetensors", plain.parent),
    }
    return {
        "ours": ours,
        "float32": float32,
        "alternative": theirs.cpu_seconds,
        "unit": "CPU s",
        "macro_f1": {
            name: test_scores(test, predict_samples(cast(Classifier, model), test)[0].labels)[
                "macro_f1"
            ]
            for name, model in models.items()
        },
    }


def _package(file: Path, name: str, *overrides: str) -> Path:
    """The scenario's package, under the name by which a model finds it."""
    scenario, draft = load_scenario(file, overrides=overrides), file.with_name(name)
    assert scenario.source
    package = prepare(read_samples(scenario.source), scenario, draft, cache=file.with_name("cache"))
    return draft.replace(file.with_name(f"{package.digest}.safetensors"))


def _adapt(site: Path, table: Path, package: Path) -> float:
    """The CPU seconds of a new site, on the device that its folder is named after."""
    site.mkdir()
    config = site / "config.yaml"
    config.write_text(f"name: site\ndata: ../{table.name}\ndevice: {site.name}\n")
    command = BIN / "tada-client", "adapt", "--site", config, "--package", package
    return cost_of(*command, threads=1).cpu_seconds


def _write_part(table: Path, part: Path) -> None:
    """All the labelled training rows, and other rows at random."""
    rows = read_csv(table)
    random.Random(0).shuffle(rows)
    rows.sort(key=lambda row: not (row["label"] and row["split"] == "train"))
    write_csv(part, list(rows[0]), (list(row.values()) for row in rows[:IMAGES]))
