import importlib.util
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import data_sets
import numpy as np
import pytest
import scenarios
import yaml
from data_sets import Record, centre, read_csv
from dealing import by_class, dealt, held_out, with_labels
from laboratories import Laboratory, restained
from PIL import Image
from scenarios import NAMES, at_hand, make_scenario, parties

LABELLED = ("skin", "colon", "lung", "grades")


@pytest.fixture(scope="module")
def reference():
    """The script that dealt the scenarios of the published figures."""
    if not (path := data_sets.DATA.parent / "scenarios/make.py").exists():
        pytest.skip("needs ../shared/scenarios")
    spec = importlib.util.spec_from_file_location("make", path)
    sys.modules["make"] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    yield module
    del sys.modules["make"]


@pytest.mark.parametrize("name", NAMES)
def test_the_same_images_labels_and_splits_as_the_reference(reference, name, monkeypatch, tmp_path):
    monkeypatch.setattr(reference, "restain", lambda row, *_: row)
    monkeypatch.setattr(scenarios, "restained", lambda records, *_: records)
    for seed, shots in ((0, None), (103, 5)):
        ours = parties(name, seed, tmp_path, shots)
        shots = shots or 10 * (name in LABELLED)
        theirs = getattr(reference, name)(np.random.default_rng(seed), shots, tmp_path)
        rows = [
            [[(r.path, r.truth, r.patient, r.split, r.labelled) for r in party] for party in both]
            for both in ([made.source, *made.sites] for made in (ours, theirs))
        ]
        assert rows[0] == rows[1]
        assert ours.taxonomy == theirs.taxonomy


@pytest.mark.parametrize(("name", "blind"), [("grades", False), ("skin", True)])
def test_the_same_files_as_the_reference(reference, name, blind, tmp_path):
    def files():
        """With each link replaced by its image, since the links' names differ."""
        tables = {
            path.name: sorted(
                sorted((row | {"path": str(Path(row["path"]).resolve())}).items())
                for row in read_csv(path)
            )
            for path in tmp_path.glob("*.csv")
        }
        return tables, yaml.safe_load((tmp_path / "scenario.yaml").read_text())

    make_scenario(name, 1, tmp_path, blind=blind)
    ours, theirs = files(), getattr(reference, name)(np.random.default_rng(1), 10, tmp_path)
    reference.write(name, theirs, tmp_path, blind)
    assert ours == files()


def test_equal_file_names_of_two_laboratories_stay_two_images(reference, tmp_path):
    make_scenario("blood", 0, tmp_path)
    images = [Path(row["path"]).resolve() for row in read_csv(tmp_path / "truth.csv")]
    assert len(set(images)) == len(images) > len({image.name for image in images})


@pytest.mark.parametrize("number", range(3))
def test_the_same_restained_bytes_as_the_reference(reference, number, tmp_path):
    for ours in restained(originals := centre("colon", "torino_a")[::700], number, tmp_path):
        theirs = reference.restain(reference.Row(originals.pop(0).path, ""), number, tmp_path)
        assert (ours.path.name, ours.path.read_bytes()) == (
            theirs.path.name,
            theirs.path.read_bytes(),
        )


@pytest.mark.parametrize("seed", range(5))
def test_no_patient_is_divided_and_no_test_row_is_labelled(seed, tmp_path):
    rng = np.random.default_rng(seed)
    records = [Record(tmp_path / f"{n}.png", "ab"[n // 3 % 2], str(n // 3)) for n in range(600)]
    sites = [with_labels(held_out(s, 0.4, rng), "a", 4, rng) for s in dealt(records, 3, rng)]
    assert sorted(r.path for site in sites for r in site) == sorted(r.path for r in records)
    assert len({(r.patient, n, r.split) for n, site in enumerate(sites) for r in site}) == 200
    for site in sites:
        assert [(r.truth, r.split) for r in site if r.labelled] == [("a", "train")] * 4
        assert list(by_class(r for r in site if r.split == "test")) == ["a", "b"]


def test_an_image_is_restained_once_however_many_ask(tmp_path, monkeypatch):
    records, made = [Record(tmp_path / f"{n}.jpg", "a") for n in range(6)], []
    for record in records:
        Image.new("RGB", (16, 16), "purple").save(record.path)
    monkeypatch.setattr(Laboratory, "image", lambda _, image: made.append(image) or image)
    with ThreadPoolExecutor(3) as threads:
        first, *others = threads.map(lambda _: restained(records, 1, tmp_path), range(3))
    assert len(made) == 6
    assert others == [first, first]


def test_cases_whose_sets_are_missing_are_named_and_skipped(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(data_sets, "DATA", tmp_path)
    (tmp_path / "colon").mkdir()
    (tmp_path / "colon/index.csv").touch()
    assert at_hand(["stain", "lung", "tb+5", "colon same even"]) == ["stain", "colon same even"]
    assert "missing: lung, tb." in capsys.readouterr().out
