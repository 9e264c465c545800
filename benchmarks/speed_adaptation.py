"""One site from images to predictions: ``tada-client adapt`` against whole-network fine-tuning.

Both start from the same package, in a new process, with one thread and no cached features. The site
is a part of the ``skin`` scenario, which is the setting of TADA's paper.
"""

import random
import sys
from pathlib import Path
from typing import Any

from scenarios import make_scenario, read_csv
from scoring import test_scores
from timing import BIN, cost_of

from tada.data import DataSettings, read_samples
from tada.data.spreadsheet import write_csv
from tada.inference import predict_samples
from tada.prepare import prepare
from tada.site_model import SiteModel
from tada_sim.scenario import load_scenario

HERE = Path(__file__).resolve().parent
IMAGES = 400


def adaptation(work: Path) -> dict[str, Any]:
    """CPU seconds; and, outside the timing, macro-F1 on all the scenario's test images."""
    scenario, package = load_scenario(make_scenario("skin", 0, work)), work / "package.safetensors"
    assert scenario.source
    prepare(read_samples(scenario.source), scenario, package, cache=work / "source-cache")
    table, site, tuned = work / "part.csv", work / "site", work / "tuned"
    _write_part(work / "site-1.csv", table)
    site.mkdir()
    (config := site / "config.yaml").write_text(f"name: site\ndata: ../{table.name}\n")

    ours = cost_of(BIN / "tada-client", "adapt", "--site", config, "--package", package, threads=1)
    theirs = cost_of(
        sys.executable, HERE / "speed_fine_tuning.py", table, package, tuned, threads=1
    )

    test = [s for s in read_samples(DataSettings(data=work / "site-1.csv")) if s.split == "test"]
    models = {
        "ours": SiteModel.load(site / "models" / "current.safetensors", site / "packages"),
        "alternative": SiteModel.load(tuned / "model.safetensors", site / "packages"),
    }
    return {
        "ours": ours.cpu_seconds,
        "alternative": theirs.cpu_seconds,
        "unit": "CPU s",
        "macro_f1": {
            name: test_scores(test, predict_samples(model, test)[0].labels)["macro_f1"]
            for name, model in models.items()
        },
    }


def _write_part(table: Path, part: Path) -> None:
    """All the labelled training rows, and other rows at random."""
    rows = read_csv(table)
    random.Random(0).shuffle(rows)
    rows.sort(key=lambda row: not (row["label"] and row["split"] == "train"))
    write_csv(part, list(rows[0]), (list(row.values()) for row in rows[:IMAGES]))
