"""``predict``, ``export`` and the Python API, on a site that adapted to synthetic tiles."""

import csv
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml
from conftest import TINY
from PIL import Image
from sample_files import PINK, PURPLE, damage, write_annotations, write_slide
from typer.testing import CliRunner

import tada
from tada import TadaError
from tada.data import DataSettings, Scale, bit_depth, read_samples
from tada.data.synthetic import SITE_STAINS, SOURCE_CLASSES, write_folder
from tada.recipe import Recipe
from tada_client.cli import app
from tada_client.site.folder import Site

NEW = "=cmd|$\\x$<b>"
"""A class name that a spreadsheet, Matplotlib and Markdown would each take for code."""


def rows(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def make_site(root, settings):
    write_folder(root / "source", dict.fromkeys(SOURCE_CLASSES, 12))
    tada.prepare_package(root / "source", root / "package.safetensors", **settings)
    counts = dict.fromkeys([*SOURCE_CLASSES, "mucus"], 16)
    truth = write_folder(root / "tiles", counts, stain=SITE_STAINS["site-1"], seed=1)
    with (root / "site.csv").open("w", newline="") as file:
        csv.writer(file).writerow(["Bild", "label", "patient", "split"])
        for n, (path, label) in enumerate(truth.items()):
            row = path.relative_to(root), NEW if label == "mucus" else label, f"p{n // 2}"
            csv.writer(file).writerow([*row, "test" if n % 16 < 6 else "train"])
    config = root / "site" / "config.yaml"
    config.parent.mkdir()
    values = {"name": "north", "data": "../site.csv", "columns": {"path": "Bild"}}
    config.write_text(yaml.safe_dump(values))
    site = Site(config)
    site.adapt_alone(site.keep_package(root / "package.safetensors"), Recipe(**settings))
    return config


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    return make_site(tmp_path_factory.mktemp("hospital"), TINY)


@pytest.fixture
def root(config):
    return config.parents[1]


def client(config, *arguments):
    arguments = [*map(str, arguments), "--site", str(config)]
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def test_predict_repeats_the_runs_predictions(config, root, tmp_path):
    client(config, "predict", root / "site.csv", "--out", tmp_path / "p.csv")
    ours, runs = rows(tmp_path / "p.csv"), rows(config.parent / "predictions.csv")
    assert [row["path"] for row in ours] == [row["Bild"] for row in rows(root / "site.csv")]
    assert [row["label"] for row in ours] == [row["label"] for row in runs]
    assert f"'{NEW}" in {row["label"] for row in ours}
    columns = [f"p_{name}" for name in (*SOURCE_CLASSES, NEW)]
    probabilities = np.array([[float(row[column]) for column in columns] for row in ours])
    assert np.allclose(probabilities.sum(axis=1), 1, atol=1e-5)
    assert np.allclose(probabilities.max(axis=1), [float(r["confidence"]) for r in runs], atol=1e-3)

    patients = rows(tmp_path / "p-patients.csv")
    assert [(row["patient"], row["images"]) for row in patients] == [
        (f"p{n}", "2") for n in range(32)
    ]
    pooled = [[float(row[column]) for column in columns] for row in patients]
    assert np.allclose(pooled, probabilities.reshape(32, 2, -1).mean(axis=1), atol=1e-5)


def test_unreadable_images_are_marked_and_folder_names_do_not_matter(config, root, tmp_path):
    for name in ("tumour/a.png", "tumor/c.png"):
        (tmp_path / "in" / name).parent.mkdir(parents=True)
        shutil.copy(next(root.glob("tiles/fat/*")), tmp_path / "in" / name)
    (broken := tmp_path / "in" / "tumor" / "d.png").write_text("no image")
    output = client(config, "predict", tmp_path / "in", "--out", tmp_path / "p.csv")
    first, second, third = rows(tmp_path / "p.csv")
    assert first["label"] == third["label"] == "fat"
    assert (second["label"], second["confidence"], second["review"]) == ("", "", "true")
    assert "damaged" in second["problem"]
    assert f"Unreadable: {broken}" in output
    with pytest.raises(TadaError, match=r"d\.png: it is damaged"):
        client(config, "predict", broken, "--out", tmp_path / "p.csv")


def test_a_slide_gives_a_map_that_is_never_taken_for_labels(config, tmp_path):
    slide = write_slide(tmp_path / "s.tif", (1200, 900), [(128, 128, 512, 384, PURPLE)])
    out = tmp_path / "s.geojson"
    with pytest.raises(TadaError, match="--mpp"):
        client(config, "predict", slide, "--out", out)
    for extra in ((), ("--positive", NEW)):
        client(config, "predict", slide, "--out", out, "--mpp", 1, *extra)
    features, table = json.loads(out.read_text())["features"], rows(tmp_path / "s.csv")
    assert len(features) == len(table) == 6
    assert features[1]["geometry"]["coordinates"][0][::2] == [[256, 128], [384, 256], [256, 128]]
    properties = features[1]["properties"]
    assert properties["objectType"] == "tile"
    assert properties["classification"]["name"] == table[1]["label"].lstrip("'")
    assert properties["measurements"]["p_fat"] == pytest.approx(float(table[1]["p_fat"]), abs=1e-6)
    assert Image.open(tmp_path / "s.png").width > 1000
    assert [(r["slide"], r["images"]) for r in rows(tmp_path / "s-slides.csv")] == [("s.tif", "6")]

    assert {s.label for s in read_samples(DataSettings(data=slide), scale=Scale(64, 1))} == {None}


def test_a_damaged_slide_gets_its_map_without_the_picture(config, tmp_path):
    slide = write_slide(tmp_path / "s.tif", (1200, 900), [(384, 0, 768, 128, PURPLE)])
    damage(slide, level=0, tile=0)
    output = client(config, "predict", slide, "--out", tmp_path / "s.geojson", "--mpp", 1)
    assert [bool(row["label"]) for row in rows(tmp_path / "s.csv")] == [False, True, True]
    assert "s.png cannot be drawn" in output and (tmp_path / "s.geojson").exists()


def test_several_slides_get_a_map_each(config, tmp_path):
    for name in ("a/x.tif", "b/x.tif", "b/y.tif"):
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        write_slide(tmp_path / "in" / name, (600, 600), [(0, 0, 128, 128, PINK)])
    client(config, "predict", tmp_path / "in", "--out", tmp_path / "m.geojson", "--mpp", 1)
    assert {path.stem for path in tmp_path.glob("*.geojson")} == {"m-x-1", "m-x-2", "m-y"}


def test_no_file_of_the_users_is_overwritten(config, root, tmp_path):
    slide = write_slide(tmp_path / "s.tif", (600, 600), [(0, 0, 128, 128, PINK)])
    write_annotations(tmp_path / "drawn.geojson")
    (tmp_path / "notes.csv").write_text("mine")
    for out, message in {
        root / "site.csv": "is an input",
        config.parent / "labels.csv": "is an input",
        tmp_path / "drawn.geojson": "is not an earlier prediction",
        tmp_path / "notes.geojson": r"notes\.csv exists",
        tmp_path: "give a file",
    }.items():
        with pytest.raises(TadaError, match=message):
            client(config, "predict", slide, "--out", out, "--mpp", 1)
    with pytest.raises(TadaError, match="a map needs a whole slide"):
        client(config, "predict", root / "tiles", "--out", tmp_path / "m.geojson")


def test_the_operating_point_reaches_its_sensitivity_without_test_labels(config, root, tmp_path):
    def flags(config, sensitivity, *extra):
        options = "--positive", "Tumour", "--sensitivity", sensitivity, "--out", tmp_path / "p.csv"
        output = client(config, "predict", root / "tiles", *options, *extra)
        return output, {f"tiles/{r['path']}": r["positive"] for r in rows(tmp_path / "p.csv")}

    table = rows(root / "site.csv")
    cases = [r["Bild"] for r in table if (r["label"], r["split"]) == ("tumour", "train")]
    output, positive = flags(config, 0.83)
    assert [positive[case] for case in cases] == ["true"] * 10
    assert "sensitivity 100.0% (10 of 10; 95% CI 69% to 100%)" in output
    assert "on the site's test rows" in output

    blind = shutil.copytree(root, tmp_path / "blind")
    with (blind / "site.csv").open("w", newline="") as file:
        hidden = (row | {"label": ""} if row["split"] == "test" else row for row in table)
        csv.writer(file).writerows([table[0].keys(), *(row.values() for row in hidden)])
    assert flags(blind / "site" / "config.yaml", 0.83)[1] == positive

    assert "(12 of 12;" in flags(config, 0.92, "--calibration", root / "source")[0]
    with pytest.raises(TadaError, match=r"99 patients\. There are 5, which supports 83% at most"):
        flags(config, 0.99)
    with pytest.raises(TadaError, match="share such as"):
        flags(config, 95)
    with pytest.raises(TadaError, match='Did you mean "stroma"'):
        flags(config, 0.9, "--positive", "stoma")


def test_a_site_without_a_model_is_told_what_to_do(config, root, tmp_path):
    shutil.copy(config, tmp_path)
    with pytest.raises(TadaError, match="no model yet"):
        client(tmp_path / "config.yaml", "export")


def check_export(config, out):
    """Follow only the exported description, as a user of another runtime would."""
    client(config, "export", "--out", out)
    import onnxruntime

    told = json.loads((out / "model.json").read_text())
    paths = sorted(config.parents[1].glob("tiles/*/*.png"))[::5]
    resized = [Image.open(p).resize((told["size"],) * 2, Image.Resampling.BICUBIC) for p in paths]
    images = ((np.stack(resized) / 255 - told["mean"]) / told["std"]).transpose(0, 3, 1, 2)
    session = onnxruntime.InferenceSession(out / "model.onnx")
    ours = tada.load_model(config).predict(paths)
    assert tuple(told["classes"]) == ours.classes
    assert len(set(ours.labels)) > 2
    for batch in (slice(None), slice(1)):
        (theirs,) = session.run(None, {"images": images[batch].astype(np.float32)})
        assert np.abs(theirs - ours.probabilities[batch]).max() < 1e-3
    alone = tada.load_model(out / "model.safetensors").predict(paths)
    assert np.array_equal(alone.probabilities, ours.probabilities)


def test_onnx_runtime_and_the_safetensors_agree_with_the_site(config, tmp_path):
    check_export(config, tmp_path)
    assert sys.prefix.encode() not in (tmp_path / "model.onnx").read_bytes()
    card = (tmp_path / "model-card.md").read_text()
    macro_f1 = json.loads((config.parent / "results.json").read_text())["after"]["macro_f1"]
    assert f"| Macro-F1 | {macro_f1:.1f} |" in card
    assert "=cmd&#124;" in card
    assert "<b>" not in card

    client(config, "export", "--out", tmp_path, "--no-onnx")
    assert not (tmp_path / "model.onnx").exists()
    (tmp_path / "model.json").unlink()
    with pytest.raises(TadaError, match="not of an earlier export"):
        client(config, "export", "--out", tmp_path)


def test_onnx_can_flag_unfamiliar_images_as_the_site_does(config, tmp_path):
    client(config, "export", "--out", tmp_path, "--unfamiliar")
    import onnxruntime

    told = json.loads((tmp_path / "model.json").read_text())
    size, paths = (told["size"],) * 2, sorted(config.parents[1].glob("tiles/*/*.png"))[::5]
    images = [Image.open(path).resize(size, Image.Resampling.BICUBIC) for path in paths]
    images.append(Image.new("RGB", size, "lime"))
    pixels = ((np.stack(images) / 255 - told["mean"]) / told["std"]).transpose(0, 3, 1, 2)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    (flags,) = session.run(["unfamiliar"], {"images": pixels.astype(np.float32)})
    assert flags[-1] and not flags.all()
    assert np.array_equal(flags, tada.load_model(config).predict(images).unfamiliar)


def test_a_tuned_resnet_is_exported_with_its_tuning(tmp_path):
    model = TINY["model"] | {"backbone": "test_resnet"}
    training = {"depth": 1, "steps": 2, "backbone_learning_rate": 1e-3}
    config = make_site(
        tmp_path, {"model": model, "rounds": 1, "guard": False, "training": training}
    )
    check_export(config, tmp_path / "export")


def test_the_api_takes_images_paths_and_folders(config, root):
    model = tada.load_model(config.parent)
    names, predictions = model.predict_data(root / "tiles" / "fat")
    path = root / "tiles" / "fat" / names[3]
    for image in (path, [str(path)], Image.open(path).convert("RGBA")):
        assert np.allclose(
            model.predict(image).probabilities, predictions.rows([3]).probabilities, atol=1e-4
        )
    assert model.classes == (*SOURCE_CLASSES, NEW)
    with pytest.raises(TadaError, match="no such file"):
        model.predict([root / "gone.png"])


def test_a_slide_of_50000_pixels_a_side_is_predicted_within_2_gb(config, tmp_path):
    patches = [(1024, 2048, 7168, 6144, PINK), (44_032, 45_056, 49_152, 49_152, PURPLE)]
    slide = write_slide(tmp_path / "big.tif", (50_000, 50_000), patches, mpp=0.25)
    command = [Path(sys.executable).with_name("tada-client"), "predict", slide, "--site", config]
    command += ["--out", tmp_path / "map.geojson", "--mpp", "1"]
    with (tmp_path / "terminal").open("w") as terminal:
        environment = os.environ | {"TTY_COMPATIBLE": "1", "TERM": "xterm"}
        process = subprocess.Popen(command, stderr=terminal, env=environment)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, (tmp_path / "terminal").read_text()
    assert usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) < 2e9
    assert len(rows(tmp_path / "map.csv")) == 24 * 16 + 20 * 16
    assert "704/704" in (tmp_path / "terminal").read_text()


def test_one_deep_image_is_predicted_by_the_rule_of_its_site(config, tmp_path):
    site = shutil.copytree(config.parent, tmp_path / "site")
    bit_depth.RECORD.write_json(site / bit_depth.RECORD_NAME, {"levels": [0, 4095]})
    Image.fromarray(np.full((32, 32), 803, np.uint16)).save(tmp_path / "dark.png")
    model = tada.load_model(site)
    expected = model.predict(Image.new("L", (32, 32), 50)).probabilities
    assert np.allclose(model.predict(tmp_path / "dark.png").probabilities, expected)
    client(site / "config.yaml", "predict", tmp_path / "dark.png", "--out", tmp_path / "p.csv")
    (row,) = rows(tmp_path / "p.csv")
    assert np.allclose([float(row[f"p_{name}"]) for name in model.classes], expected, atol=1e-4)
    alone = tada.load_model(config).predict(tmp_path / "dark.png").probabilities
    assert not np.allclose(alone, expected, atol=1e-4)
