"""The audit sample: how it is drawn, and how a run reads it."""

import shutil
from collections import Counter

import numpy as np
import pytest
from sitting import Tiles

from tada.data.tables.edits import read_audit, write_audit, write_labels
from tada.runtime.errors import TadaError
from tada.scores.accuracy import audit_scores
from tada.scores.predictions import Predictions
from tada_client.labelling.audit import draw


@pytest.fixture(scope="module")
def tiles(tmp_path_factory):
    return Tiles(tmp_path_factory.mktemp("tiles"))


def test_every_image_is_about_as_likely_and_most_patients_stay_in_training():
    patients = dict(enumerate(np.repeat(range(40), [1, 5] * 20).tolist()))
    rng, counts = np.random.default_rng(0), Counter()
    for _ in range(1000):
        sample = draw(patients, 12, rng)
        assert len(set(sample)) == len(sample) and len({patients[i] for i in sample}) <= 10
        counts.update(sample)
    alone, among_five = ([n for i, n in counts.items() if (patients[i] % 2) == k] for k in (0, 1))
    assert len(counts) == 120
    assert np.mean(alone) == pytest.approx(np.mean(among_five), rel=0.2)
    with pytest.raises(TadaError, match="10 patients"):
        draw({image: str(image % 9) for image in range(90)}, 50, rng)


def test_only_unlabelled_images_are_drawn_and_only_once(tiles, tmp_path):
    write_labels(tmp_path, labelled := dict(list(tiles.truth.items())[::2]))
    one, other = tiles.session(tmp_path), tiles.session(tmp_path)
    one.draw_audit(50, seed=0)
    drawn = read_audit(tmp_path)
    assert list(drawn.values()) == [1, 2, 3, 4, 5, 6] and labelled.keys().isdisjoint(drawn)
    with pytest.raises(TadaError, match="Another tab or sitting"):
        other.draw_audit(50)
    assert read_audit(tmp_path) == drawn


def test_the_samples_patients_and_copies_are_test_rows_and_only_it_is_scored(tiles, tmp_path):
    drawn, sibling, copy, other = list(tiles.truth)[:4]
    (tmp_path / "labels.csv").write_text(
        f"note;Audit sample;path;label\nsee;1.0;./{drawn};fat\n;;{sibling};fat\n;;{other};fat\n"
    )
    with tiles.changing(copy) as path:
        shutil.copy(tiles.folder / drawn, path)
        found = [(sample.split, sample.label) for sample in tiles.read(tmp_path)[:4]]
    assert found == [("test", "fat"), ("test", None), ("test", None), ("train", "fat")]


def test_a_cell_that_is_no_number_is_refused(tiles, tmp_path):
    (tmp_path / "labels.csv").write_text("path,label,audit_sample\na.png,fat,\nb.png,fat,no\n")
    with pytest.raises(TadaError, match='row 3: audit_sample is "no"'):
        tiles.read(tmp_path)


def test_the_estimate_counts_what_was_skipped(tiles, tmp_path):
    names = list(tiles.truth)[:20:2]
    write_audit(tmp_path, {name: number for number, name in enumerate(names, 1)})
    write_labels(tmp_path, dict.fromkeys(names[2:7], "fat") | {names[0]: "stroma"})
    none = np.zeros(48, bool)
    always_fat = Predictions(("fat", "stroma"), np.eye(2)[[0] * 48], none, none, none)
    assert audit_scores(tiles.read(tmp_path), always_fat) == {
        **{"drawn": 10, "answered": 6, "skipped": 1, "patients": 6},
        **{"accuracy": 83.33, "interval": [35.88, 99.58]},
    }
