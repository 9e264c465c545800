"""The tutorial's files and commands, taken from the page, on synthetic tiles and a tiny model.

Its `console` blocks need the network or a person, and are not run.
"""

import json
import re
import runpy
import shlex
import sys
from importlib.metadata import entry_points
from pathlib import Path

import numpy as np
from data_sets import ROOT, read_csv

from tada.data import synthetic

CELLS = "neutrophil", "lymphocyte", "monocyte", "eosinophil"
TINY = {
    "--backbone resnet18.a1_in1k": "--no-pretrained --epochs 1 --backbone test_resnet",
    "resnet18.a1_in1k": "test_resnet",
    " 112": " 32",
}
BLOCK = re.compile(r"(?:as `(\S+)`:\n\n)?```(\w+)\n(.*?)```", re.DOTALL)


def imitate_downloads():
    rng, site = np.random.default_rng(0), Path("segmentation_WBC")
    (site / "Dataset 1").mkdir(parents=True)
    rows = ["image ID,class label"]
    for number in range(1, 41):
        cell, drawn = CELLS[number % 4], synthetic.CLASSES[number % 4]
        (folder := Path("PBC_dataset_normal_DIB", cell)).mkdir(parents=True, exist_ok=True)
        synthetic.tile(drawn, rng).save(folder / f"CELL_{number}.jpg")
        tile = synthetic.tile(drawn, rng, synthetic.SITE_STAINS["site-1"])
        tile.save(site / f"Dataset 1/{number:03}.bmp")
        rows.append(f"{number},{number % 4 + 1}")
    (site / "Class Labels of Dataset 1.csv").write_text("\n".join([*rows, "41,5"]))


def test_the_tutorial_leads_to_a_report_and_predictions(tmp_path, monkeypatch, capsys):
    (tmp_path / "benchmarks").symlink_to(ROOT / "benchmarks")
    (work := tmp_path / "runs/tutorial").mkdir(parents=True)
    monkeypatch.chdir(work)
    imitate_downloads()
    page = (ROOT / "docs/tutorial.md").read_text(encoding="utf-8")
    for real, tiny in TINY.items():
        page = page.replace(real, tiny)
    for name, language, text in BLOCK.findall(page):
        if name:
            Path(name).write_text(text)
        elif language == "sh":
            program, *words = shlex.split(text)
            monkeypatch.setattr(sys, "argv", words if program == "python" else [program, *words])
            try:
                if program == "python":
                    runpy.run_path(words[0], run_name="__main__")
                else:
                    entry_points(group="console_scripts")[program].load()()
            except SystemExit as end:
                assert not end.code, text

    site = work / "run/sites/laboratory"
    assert "laboratory" in (work / "run/report.html").read_text(encoding="utf-8")
    assert 0 <= json.loads((work / "run/results.json").read_bytes())["after"]["macro_f1"] <= 100
    assert [row["split"] for row in read_csv(site / "predictions.csv")].count("test") == 16
    answers = [row["label"] for row in read_csv(work / "answers.csv")]
    assert len(answers) == 24
    assert set(answers) <= set(CELLS)
    assert "Model 1 is in use" in capsys.readouterr().out
