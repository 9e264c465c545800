"""How labels are spelled, and what a site changes about them."""

import hashlib
import json
import random

import pytest
from data.tables import TABLE, labels_of
from sample_files import write_pictures

from tada.data import DataSettings, read_samples
from tada.data.forgotten import forget_patient
from tada.data.labels import near_miss
from tada.data.tables.edits import read_labels, write_labels, write_page_classes
from tada.runtime.errors import TadaError


def test_a_slip_can_be_declared_a_synonym_or_a_class(read):
    text = "path,label\na.png,tumor\nb.png,TUM\n"
    assert {s.label for s in read(text, synonyms={"Tumour": ["tumor", "tum"]})} == {"tumour"}
    assert [s.label for s in read(text, classes="tumor")] == ["tumor", "TUM"]
    assert read("path,label\na.png,2.0\n", known=["2"])[0].label == "2"


@pytest.mark.parametrize(
    ("name", "known", "slip"),
    [
        ("tumor", "tumour", True),
        ("storma", "stroma", True),
        ("villous adenona", "villous adenoma", True),
        ("lung-aca", "lung_aca", True),
        ("highgrade", "high grade", True),
        ("micrometastasis", "macrometastasis", False),
        ("micrometastsis", "micrometastasis", True),
        ("grade 2", "grade 3", False),
        ("lung_scc", "lung_aca", False),
        ("bcc", "scc", False),
        ("atypical", "typical", False),
        ("abnormal", "normal", False),
        ("stage iii", "stage ii", False),
        ("HER2-", "HER2", False),
        ("lung_adenocarcinoma", "adenocarcinoma", False),
    ],
)
def test_near_misses(name, known, slip):
    assert near_miss(name, [known]) == (known if slip else None)


def test_test_labels_change_nothing_about_training_rows(read):
    rng = random.Random(0)
    train = "a.png,Mucus,train\nb.png,serrated,train\n"
    for _ in range(30):
        labels = rng.choices(["mucus", "MUCUS", "serated", "tumor", "other", ""], k=6)
        test = "".join(f"t{n}.png,{label},test\n" for n, label in enumerate(labels))
        samples = read(f"path,label,split\n{test}{train}")
        assert [sample.label for sample in samples[6:]] == ["Mucus", "serrated"]
        assert {"mucus", "MUCUS"}.isdisjoint(sample.label for sample in samples)


def test_the_sites_labels_and_forgotten_patients_apply(read, tmp_path):
    site = tmp_path / "site"
    labels = {"tiles/Zoë.png": "=tumor", "tiles/a 1.png": "tumor", "tiles/c.png": "x", "z.png": "y"}
    write_labels(site, labels)
    write_page_classes(site, ["tumor"])
    assert read_labels(site) == labels
    assert [s.label for s in read(TABLE, site=site)] == ["tumor", "=tumor", "tumour"]
    forget_patient(site, "müller")
    assert [s.patient for s in read(TABLE, site=site)] == ["007", "P3"]
    assert "ller" not in (site / "forgotten.json").read_text()


def test_the_users_table_may_not_be_the_labelling_pages(read, tmp_path):
    (tmp_path / "labels.csv").write_text("path\na.png\n")
    with pytest.raises(TadaError, match="Rename your table"):
        read_samples(DataSettings(data=tmp_path / "labels.csv"), site=tmp_path)


def table_of(*labels):
    """Only the first image exists."""
    rows = (f"{n or 'a'}.png;{label}\n" for n, label in enumerate(labels))
    return "path;label\n" + "".join(rows)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        (["1.0", "01", "1", "1", "2,0", "3.1", "3.10"], ["1", "1", "1", "1", "2", "3.1", "3.10"]),
        (["x", "-", "?", "--", "unknown", "n.a.", "TBD"], ["x", *[None] * 6]),
        (["-", "+", "++"], ["-", "+", "++"]),
        (["a-b", "a-b", "a\u2013b", "a-b\u200b", '="a-b"'], ["a-b"] * 5),
        (["3", "4", "3+4", "adenoma, low", "none"], ["3", "4", "3+4", "adenoma, low", "none"]),
        (["macro", "macro", "micro"], ["macro", "macro", "micro"]),
        (["stroma"] * 30 + ["struma"] * 4, ["stroma"] * 30 + ["struma"] * 4),
    ],
)
def test_a_label_means_what_was_typed(read, typed, meant):
    assert labels_of(read(table_of(*typed))) == meant


@pytest.mark.parametrize(
    "typed", [["stroma"] * 90 + ["struma"] * 4, ["low grade", "low-grade"] * 30, ["tumor"] * 60]
)
def test_a_slip_is_rare_or_in_the_marks_or_all_that_a_site_has(read, typed):
    with pytest.raises(TadaError, match=r"If they are two classes.*If they are one"):
        read(table_of(*typed))


def test_a_doubtful_label_can_be_declared_either_way(read):
    text = table_of("2+", "-", "None", "unknown", "a|b")
    names = ["-", "None", "unknown", "a|b"]
    assert labels_of(read(text, classes=names))[1:] == names
    assert labels_of(read(text, synonyms={"unlabelled": names}))[1:] == [None] * 4


def test_settings_match_labels_as_labels_match_each_other(read, tmp_path):
    text = table_of("1.0", "0.0", "-1.0", "", "blurry")
    synonyms = {"yes": [1], "no": [0], "blurred": ["blurry", "unsharp"]}
    assert labels_of(read(text, synonyms=synonyms, ignore=[-1, "blurred"])) == ["yes", "no", None]
    assert len(read(text.replace("label", "dx"), where={"label": [0, 1]})) == 2
    write_labels(tmp_path, {"3.png": "Folded"})
    assert len(read(text, site=tmp_path, ignore="folded")) == 4


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"ignore": "blured"}, 'label "blured".*`ignore`. Did you mean "blurred"'),
        ({"where": {"label": ["TUM", "blured"]}}, '"blured" as its label.*mean "blurred"'),
        ({"synonyms": {"tumour": ["carcinoma"]}}, '"carcinoma".*`synonyms`'),
        ({"synonyms": {"tumour": ["blurred", "TUMM"]}}, 'Did you mean "TUM"'),
        ({"synonyms": {"tumuor": ["TUM"]}}, 'is "tumuor" meant to be "tumour"'),
    ],
)
def test_a_setting_that_matches_nothing_is_refused(read, setting, message):
    with pytest.raises(TadaError, match=message):
        read(table_of("TUM", "blurred"), **setting)


def test_ids_that_lost_their_zeros_still_match(read, tmp_path):
    write_pictures(tmp_path, "scans/0042.png")
    text = "image id,patient\n42,7\na,007\nb,8\n"
    assert [(s.path.name, s.patient) for s in read(text)[:2]] == [
        ("0042.png", "007"),
        ("a.png", "007"),
    ]
    forget_patient(tmp_path, "7.0")
    assert [sample.patient for sample in read(text, site=tmp_path)] == ["8"]


def test_whom_a_version_1_file_forgot_stays_forgotten(read, tmp_path):
    hashes = [hashlib.sha256(name).hexdigest() for name in (b"007", b"b.png")]
    stored = {"format": "forgotten patients", "version": 1, "patients": hashes}
    (tmp_path / "forgotten.json").write_text(json.dumps(stored))
    samples = read("path,subject\na.png,007\nb.png,8\nc.png,9\n", site=tmp_path)
    assert [sample.name for sample in samples] == ["c.png"]


def test_labels_follow_the_file_and_not_the_spelling_of_its_path(read, tmp_path, capsys):
    (tmp_path / "link").symlink_to(tmp_path / "tiles")
    given = {"a.png": "x", str(tmp_path / "b.png"): "y", "LINK\\c.png": "z", "gone.png": "x"}
    write_labels(tmp_path / "site", given)
    text = "path,label\n./a.png,old\ntiles/../a.png,old\nb,\ntiles/c.png,\nc.png,\n"
    assert labels_of(read(text, site=tmp_path / "site")) == ["x", "x", "y", "z", None]
    assert "labels for 1 image that" in capsys.readouterr().err
