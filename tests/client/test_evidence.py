"""``evaluate``, prediction sets, drift and ``serve``, at a site with two models."""

import csv
import json
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager

import httpx
import numpy as np
import pytest
from conftest import TINY
from PIL import Image
from pydicom import Dataset
from sample_files import PINK, write_slide
from sklearn.metrics import f1_score
from typer.testing import CliRunner

import tada
from tada import TadaError
from tada.data.synthetic import CLASSES, SITE_STAINS, SOURCE_CLASSES, write_folder
from tada.data.tables.spreadsheet import write_csv
from tada.recipe import Recipe
from tada_client.cli import app
from tada_client.evaluating.subgroups import subgroups
from tada_client.site.folder import Site

HEADER = "path", "label", "patient", "split", "scanner", "age"


def rows(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def client(root, *arguments):
    arguments = [*map(str, arguments), "--site", str(root / "site/config.yaml")]
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def write_table(root, name, count, seed, stain="site-1", split=lambda n: ""):
    counts = dict.fromkeys(CLASSES, count)
    truth = write_folder(root / name, counts, stain=SITE_STAINS[stain], seed=seed, size=32)
    lines = [
        (path.relative_to(root), label, f"{name}{n // 2}", split(n), "<b>A" if n % 3 else "B", n)
        for n, (path, label) in enumerate(truth.items())
    ]
    write_csv(root / f"{name}.csv", HEADER, lines)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("hospital")
    write_folder(root / "source", dict.fromkeys(SOURCE_CLASSES, 12), size=32)
    tada.prepare_package(root / "source", root / "package.safetensors", **TINY)
    write_table(root, "own", 24, 1, split=lambda n: "test" if n % 24 < 6 else "train")
    write_table(root, "checked", 24, 2)
    write_table(root, "new", 24, 3)
    write_table(root, "foreign", 24, 4, "site-2")
    (root / "site").mkdir()
    config = "name: north\ndata: ../own.csv\nsynonyms: {fat: [adipose]}\nclasses: [adipose]\n"
    (root / "site/config.yaml").write_text(config)
    site = Site(root / "site/config.yaml")
    for method in ("source-only", "probe"):
        package = site.keep_package(root / "package.safetensors")
        site.adapt_alone(package, Recipe(method=method, **TINY))
    return root


def evaluate(root, data, out, *options):
    output = client(root, "evaluate", root / data, "--out", out, *options)
    return json.loads((out / "evaluation.json").read_bytes()), output


def predict(root, data, out, *options):
    output = client(root, "predict", root / data, "--out", out / "p.csv", *options)
    return rows(out / "p.csv"), output


def test_evaluate_agrees_with_scikit_learn_on_what_predict_gives(root, tmp_path):
    cached = sorted((root / "site/cache").rglob("*"))
    found, output = evaluate(root, "foreign.csv", tmp_path, "--by", "Scanner", "--by", "age")
    table = rows(root / "foreign.csv")
    truth = np.array([row["label"] for row in table])
    guesses = np.array([row["label"] for row in predict(root, "foreign.csv", tmp_path)[0]])
    assert found["macro_f1"] == pytest.approx(100 * f1_score(truth, guesses, average="macro"), 1e-3)
    assert (found["images"], found["patients"]) == (96, 48)
    assert found["intervals"]["macro_f1"][0] < found["macro_f1"] < found["intervals"]["macro_f1"][1]
    assert found["models"] == {"in_use": 2, "previous": 1}
    assert found["source"]["classes"]["mucus"]["f1"] == 0
    gain = found["macro_f1"] - found["previous"]["macro_f1"]
    assert found["previous"]["change"]["macro_f1"] == pytest.approx(gain, abs=0.01)

    on_b = np.array([row["scanner"] == "B" for row in table])
    expected = 100 * f1_score(truth[on_b], guesses[on_b], average="macro")
    assert found["by"]["Scanner"]["B"]["macro_f1"] == pytest.approx(expected, 1e-3)
    assert [band["images"] for band in found["by"]["age"].values()] == [20, 20, 20, 20, 16]
    assert f"{found['macro_f1']:.1f}" in output
    assert "&lt;b&gt;A" in (tmp_path / "evaluation.html").read_text()
    assert sorted((root / "site/cache").rglob("*")) == cached


def test_evaluate_leaves_out_what_the_model_has_learned_from(root, tmp_path):
    run = json.loads((root / "site/results.json").read_bytes())
    for data in ("own.csv", shutil.copytree(root / "own", tmp_path / "copy")):
        found, output = evaluate(root, data, tmp_path)
        assert "Left out: 72 images" in output
        assert found["macro_f1"] == run["after"]["macro_f1"]
        assert found["source"]["macro_f1"] == run["before"]["macro_f1"]
    found, output = evaluate(root, "own.csv", tmp_path, "--set", "where.split=train")
    assert "has learned from all of these" in found["notes"][0]


def test_what_cannot_be_evaluated_is_refused(root, tmp_path):
    for data, options, message in [
        ("new.csv", ["--by", "sex"], 'no column "sex". Its columns: path'),
        ("new", ["--by", "sex"], "is no table"),
        ("new/fat", [], "no image with a label"),
    ]:
        with pytest.raises(TadaError, match=message):
            evaluate(root, data, tmp_path, *options)
    (tmp_path / "evaluation.json").write_text("{}")
    with pytest.raises(TadaError, match="not TADA's"):
        evaluate(root, "new.csv", tmp_path)


def test_groups_are_values_or_round_bands():
    assert subgroups("sex", ["F", "m", "f ", "NA"]) == {"F": [0, 2], "m": [1], "(empty)": [3]}
    bands = subgroups("age", [*map(str, range(30, 81, 5)), "39,5", ""])
    assert (bands["30 to under 40"], bands["80 to under 90"]) == ([0, 1, 11], [10])
    with pytest.raises(TadaError, match="101 different values"):
        subgroups("note", [f"n{n}" for n in range(101)])


def test_sets_hold_the_true_class_as_often_as_asked(root, tmp_path):
    options = "--error", 0.2, "--calibration", root / "checked.csv"
    found, output = predict(root, "new.csv", tmp_path, *options)
    pairs = zip(rows(root / "new.csv"), found, strict=True)
    assert 0.6 < np.mean([row["label"] in ours["set"].split("|") for row, ours in pairs]) < 0.95
    assert output.count("holds by itself") == len(CLASSES)
    assert "drift" not in output

    held_out = [[*list(row.values())[:3], "test"] for row in rows(root / "checked.csv")]
    write_csv(root / "held-out.csv", HEADER[:4], held_out)
    assert predict(root, "new.csv", tmp_path, *options[:3], root / "held-out.csv")[0] == found


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--error 0.01 --calibration checked.csv", "at least 99 patients, .* has 48"),
        ("--error 0.1 --calibration own.csv", "has learned from its labelled training images"),
        ("--error 0.1", "needs --calibration"),
        ("--error 10 --calibration checked.csv", "share such as 0.1"),
        (
            "--positive fat --sensitivity 0.95 --calibration checked.csv",
            "19 patients. There are 12",
        ),
        ("--positive fat --sensitivity 1", "No number of images supports"),
    ],
)
def test_a_rate_without_support_is_refused(root, tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(root)
    with pytest.raises(TadaError, match=message):
        predict(root, "new.csv", tmp_path, *options.split())
    assert not (tmp_path / "p.csv").exists()


def test_a_batch_of_another_stain_has_drifted_unless_the_model_has_no_reference(root, tmp_path):
    assert "this batch has drifted" in predict(root, "foreign.csv", tmp_path)[1]
    shutil.copytree(root / "site", tmp_path / "site", ignore=shutil.ignore_patterns("drift"))
    assert "drift" not in predict(tmp_path, root / "foreign.csv", tmp_path)[1].split("Wrote")[0]


def test_a_slip_in_absent_is_refused(root, tmp_path):
    (tmp_path / "config.yaml").write_text(f"name: a\ndata: {root / 'own.csv'}\nabsent: [tumor]\n")
    site = Site(tmp_path / "config.yaml")
    with pytest.raises(TadaError, match='Did you mean "tumour"'):
        site.adapt_alone(site.keep_package(root / "package.safetensors"), Recipe(**TINY))


@contextmanager
def serving(site, *options):
    command = "from tada_client.cli import main; main()"
    arguments = map(str, ["serve", "--site", site / "config.yaml", "--port", 0, *options])
    process = subprocess.Popen(
        [sys.executable, "-uc", command, *arguments], stdout=subprocess.PIPE, text=True
    )
    try:
        url = next(m[1] for line in process.stdout if (m := re.match(r"Serving at (\S+),", line)))
        token = {"Authorization": f"Bearer {(site / 'keys/serve.token').read_text().strip()}"}
        with httpx.Client(base_url=url, headers=token, trust_env=False, timeout=60) as http:
            yield http
    finally:
        process.terminate()
        process.communicate(timeout=30)


def test_serve_answers_as_predict_does_and_only_to_the_token(root, tmp_path):
    site = shutil.copytree(root / "site", tmp_path / "site")
    (site / "config.yaml").write_text(f"name: north\ndata: {root / 'own.csv'}\n")
    image = Image.open(next(root.glob("new/mucus/*")))
    (files := tmp_path / "files").mkdir()
    for kind in ("png", "jpg", "tif", "bmp"):
        image.save(files / f"a.{kind}")
    scan = Dataset()
    scan.SOPClassUID = "1.2.840.10008.5.1.4.1.1.7"
    scan.set_pixel_data(np.asarray(image), "RGB", 8)
    scan.save_as(files / "a.dcm", enforce_file_format=True)
    slide = write_slide(tmp_path / "slide.tif", (2048, 2048), [(0, 0, 900, 900, PINK)])
    options = "--error", 0.2, "--calibration", root / "checked.csv"
    expected, _ = predict(root, files, tmp_path, *options)

    with serving(site, "--max-mb", 1, *options) as http:
        assert http.base_url.host == "127.0.0.1"
        assert (site / "keys/serve.token").stat().st_mode & 0o077 == 0
        for row in expected:
            answer = http.post("/predict", content=(files / row["path"]).read_bytes()).json()
            assert (answer["label"], "|".join(answer["set"])) == (row["label"], row["set"])
            assert answer["probabilities"] == pytest.approx(
                {name: float(row[f"p_{name}"]) for name in CLASSES}, abs=0.01
            )
        picture = (files / "a.png").read_bytes()
        for request, status, cause in [
            ({"content": picture, "headers": {"Authorization": "Bearer wrong"}}, 401, "token"),
            ({"content": picture, "headers": {"Authorization": ""}}, 401, "authenticated"),
            ({"content": bytes(1_000_001)}, 413, "1 MB"),
            ({"content": iter([bytes(600_000)] * 2)}, 413, "1 MB"),
            ({"files": {"file": picture}}, 415, "--data-binary"),
            ({"content": b""}, 422, "empty"),
            ({"content": picture[:200]}, 422, "The file"),
            ({"content": slide.read_bytes()}, 422, "whole slide"),
        ]:
            answer = http.post("/predict", **request)
            assert answer.status_code == status and cause in answer.json()["detail"]
        described = http.get("/openapi.json").json()["paths"]["/predict"]["post"]
        assert "application/dicom" in described["requestBody"]["content"] and described["security"]

        client(tmp_path, "models", "--use", 1)
        assert http.post("/predict", content=picture).json()["model"] == 1
        (site / "models/current.safetensors").write_bytes(b"damaged")
        assert http.get("/model").status_code == 503


def test_serve_leaves_loopback_only_when_told_how(root, monkeypatch):
    monkeypatch.delattr("socket.create_server")  # so that a broken guard opens nothing
    with pytest.raises(TadaError, match="unencrypted"):
        client(root, "serve", "--host", "0.0.0.0", "--port", 0)
    with pytest.raises(TadaError, match="Give a PEM certificate"):
        client(root, "serve", "--port", 0, "--certificate", root / "own.csv")
