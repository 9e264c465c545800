"""One site from images to predictions: ``tada-client adapt`` against whole-network fine-tuning.

Both start from the same backbone, in a new process, with one thread and no cached features. The
site is a part of the ``skin`` scenario, which is the setting of TADA's paper.
"""

import os
import random
import sys
from pathlib import Path
from typing import Any, cast
from unittest.mock import patch

from data_sets import read_csv
from scenarios import make_scenario
from scoring import test_scores
from timing import AVX2, BIN, cost_of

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
    """Our side, also on a CPU that is kept to AVX2."""
    table, package = _site(work)
    ours = _adapt(work / "site", table, package)
    with patch.dict(os.environ, AVX2):
        avx2 = _adapt(work / "avx2", table, package)
    macro_f1 = _macro_f1(work / "site/models/current.safetensors", work)
    return {"ours": ours, "avx2": {"ours": avx2}, "unit": "CPU s", "macro_f1": macro_f1}


def fine_tuning(work: Path) -> dict[str, Any]:
    """The other side, which takes long. It has all of this CPU's instructions."""
    table, package = _site(work, "model.centred=false")
    command = sys.executable, HERE / "speed_fine_tuning.py", table, package, work / "tuned"
    seconds = cost_of(*command, threads=1).cpu_seconds
    return {"alternative": seconds, "macro_f1": _macro_f1(work / "tuned/model.safetensors", work)}


def _macro_f1(path: Path, work: Path) -> float:
    """On all the scenario's test images, outside the timing."""
    test = [s for s in read_samples(DataSettings(data=work / "site-1.csv")) if s.split == "test"]
    found = predict_samples(cast(Classifier, load_model(path, work)), test)[0]
    return test_scores(test, found.labels)["macro_f1"]


def _site(work: Path, *overrides: str) -> tuple[Path, Path]:
    """The site's table, and the package under the name by which a model finds it."""
    scenario, draft = load_scenario(make_scenario("skin", 0, work), overrides=overrides), work / "p"
    assert scenario.source
    package = prepare(read_samples(scenario.source), scenario, draft, cache=work / "cache")
    _write_part(work / "site-1.csv", work / "part.csv")
    return work / "part.csv", draft.replace(work / f"{package.digest}.safetensors")


def _adapt(site: Path, table: Path, package: Path) -> float:
    """The CPU seconds of a new site."""
    site.mkdir()
    config = site / "config.yaml"
    config.write_text(f"name: site\ndata: ../{table.name}\n")
    command = BIN / "tada-client", "adapt", "--site", config, "--package", package
    return cost_of(*command, threads=1).cpu_seconds


def _write_part(table: Path, part: Path) -> None:
    """All the labelled training rows, and other rows at random."""
    rows = read_csv(table)
    random.Random(0).shuffle(rows)
    rows.sort(key=lambda row: not (row["label"] and row["split"] == "train"))
    write_csv(part, list(rows[0]), (list(row.values()) for row in rows[:IMAGES]))
