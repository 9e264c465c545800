"""A site's whole day with no coordinator, through the commands and a real browser."""

import csv
import json
import signal
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import tifffile
from browser import chromium, press, settle, type_class, visit
from conftest import TINY
from typer.testing import CliRunner

from tada.data import DataSettings, read_samples, synthetic
from tada.recipe import Recipe
from tada.tasks.preparing import prepare
from tada_client.cli import app

CLIENT = Path(sys.executable).with_name("tada-client")
STAIN = synthetic.SITE_STAINS["site-2"]
SIDE = 64


def client(*arguments):
    done = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.output


def rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def accuracy(site, truth):
    return np.mean([row["label"] == truth[row["path"]] for row in rows(site / "predictions.csv")])


def label_in_browser(browser, config, truth, count, audited):
    """Answer as a person who knows the truth would, then stop the command with Ctrl-C.

    The audit comes first, and takes the first ``audited`` answers.
    """
    command = [CLIENT, "label", "--site", config, "--no-browser"]
    # A background job ignores Ctrl-C, and its children would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            with visit(browser, process.stdout.readline().split()[1]) as page:
                keys = {name: str(key) for key, name in enumerate(synthetic.SOURCE_CLASSES, 1)}
                page.click("#audit")
                page.click("#draw")
                for step in range(count):
                    if step == audited:
                        page.click("#suggested")
                    settle(page)
                    if (name := truth[page.inner_text("#caption")]) in keys:
                        press(page, keys[name])
                    else:
                        type_class(page, name, new=True)
                        keys[name] = "4"
                settle(page)
            process.send_signal(signal.SIGINT)
            assert f"sitting: {count}." in process.communicate(timeout=60)[0]
            assert process.returncode == 0
        finally:
            process.kill()


def write_slide(path, left, right):
    """A pyramidal TIFF of 8 by 8 drawn tiles, with one class in each half."""
    rng = np.random.default_rng(0)
    grid = [[synthetic.tile(c, rng, STAIN) for c in [left] * 4 + [right] * 4] for _ in range(8)]
    pixels = np.vstack([np.hstack(row) for row in grid])
    with tifffile.TiffWriter(path) as tiff:
        for shrink in (1, 2):
            scale = {"resolution": (1e4 / shrink,) * 2, "resolutionunit": "CENTIMETER"}
            tiff.write(pixels[::shrink, ::shrink], tile=(128, 128), subfiletype=shrink - 1, **scale)


@pytest.fixture
def browser():
    with chromium() as browser:
        yield browser


def test_folder_check_adapt_label_adapt_predict_on_a_slide_export(tmp_path, browser):
    source, images, site = tmp_path / "source", tmp_path / "images", tmp_path / "site"
    package, config = tmp_path / "package.safetensors", site / "config.yaml"
    synthetic.write_folder(source, dict.fromkeys(synthetic.SOURCE_CLASSES, 20))
    samples = read_samples(DataSettings(data=source))
    prepare(samples, Recipe(**TINY), package, cache=tmp_path / "source-cache")
    counts = dict.fromkeys(synthetic.CLASSES, 20)
    written = synthetic.write_folder(images, counts, labelled=0, stain=STAIN, seed=1)
    truth = {path.relative_to(images).as_posix(): label for path, label in written.items()}

    client("init", site, "--name", "north", "--data", images)
    assert "80" in client("check", "--site", config)
    client("adapt", "--site", config, "--package", package)
    assert accuracy(site, truth) <= 0.75
    with visit(browser, (site / "report.html").as_uri()) as page:
        assert "no labelled test images" in page.inner_text(".lead")
        assert "label the random sample under Audit" in page.inner_text(".lead")

    label_in_browser(browser, config, truth, 22, audited=6)
    labels = [row for row in rows(site / "labels.csv") if row["label"]]
    assert all(row["label"] == truth[row["path"]] for row in labels)
    assert {row["label"] for row in labels} == set(synthetic.CLASSES)
    assert sorted(images.rglob("*.*")) == sorted(written)

    client("adapt", "--site", config)
    assert accuracy(site, truth) >= 0.9
    with visit(browser, (site / "report.html").as_uri()) as page:
        assert "the audit sample, which is 6 images drawn at random" in page.inner_text(".lead")
        assert "true accuracy is likely between" in page.inner_text(".lead")
        assert "14 images of the audit sample have no label yet" in page.inner_text(".lead")
        assert "Nothing. The site's ledger is empty." in page.inner_text("main")

    write_slide(slide := tmp_path / "slide.tiff", "tumour", synthetic.NEW_CLASS)
    client("predict", slide, "--site", config, "--out", tmp_path / "map.geojson", "--mpp", 1)
    assert json.loads((tmp_path / "map.geojson").read_text())["features"]
    assert (tmp_path / "map.png").exists()
    halves = Counter(
        (int(row["path"].partition("#")[2].split(",")[0]) >= 4 * SIDE, row["label"])
        for row in rows(tmp_path / "map.csv")
    )
    assert halves[False, "tumour"] >= 28
    assert halves[True, synthetic.NEW_CLASS] >= 28

    client("export", "--site", config)
    (exported,) = (site / "export").glob("*.onnx")
    assert onnxruntime.InferenceSession(exported).get_outputs()[0].shape[1] == 4
