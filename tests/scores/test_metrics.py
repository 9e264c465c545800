"""The scores, against scikit-learn's on seeded random answers."""

from pathlib import Path

import numpy as np
import pytest
from sklearn import metrics as oracle

from tada.data import Sample
from tada.data.taxonomy import Taxonomy
from tada.report.results import compare, compare_counts, headline
from tada.scores.metrics import Answers, calibration_error, confusion_counts
from tada.scores.predictions import Predictions
from tada.scores.scoring import IMAGES

CLASSES = ("a", "b", "c", "new")


def answered(labels, probabilities, classes=CLASSES, patients=None, split="test"):
    patients = patients or range(len(labels))
    samples = [
        Sample(str(i), Path(), label, str(patient), split)
        for i, (label, patient) in enumerate(zip(labels, patients, strict=True))
    ]
    none = np.zeros(len(labels), bool)
    return samples, Predictions(classes, np.array(probabilities, float), none * 0.0, none, none)


def random_answers(rng, images, patients=None):
    truth = rng.integers(4, size=images)
    probabilities = rng.dirichlet(np.ones(4), images) + 0.3 * np.eye(4)[truth]
    labels = [CLASSES[index] for index in truth]
    return Answers.of(*answered(labels, (probabilities / 1.3).round(1), patients=patients))


@pytest.mark.filterwarnings("ignore:y_pred contains classes")
@pytest.mark.parametrize("seed", range(12))
def test_scores_agree_with_scikit_learn(seed):
    answers = random_answers(np.random.default_rng(seed), 6 + 9 * seed)
    truth, guess = answers.truth, answers.probabilities.argmax(axis=1)
    present = np.unique(truth)
    aucs = [oracle.roc_auc_score(truth == k, answers.probabilities[:, k]) for k in present]
    expected = {
        "accuracy": oracle.accuracy_score(truth, guess),
        "balanced_accuracy": oracle.balanced_accuracy_score(truth, guess),
        "macro_f1": oracle.f1_score(truth, guess, labels=present, average="macro"),
        "auc": np.mean(aucs),
    }
    if 3 in present:
        expected["new_class_f1"] = oracle.f1_score(truth == 3, guess == 3)
    scores = headline(answers, known=("A", "b", "c"))
    for name, value in expected.items():
        assert scores[name] == pytest.approx(100 * value, abs=0.006), name


@pytest.mark.parametrize("ordered", [("b", "a", "new", "c"), ("c", "a", "unseen", "B")])
@pytest.mark.parametrize("seed", range(3))
def test_scores_of_grades_agree_with_scikit_learn(seed, ordered):
    answers = random_answers(np.random.default_rng(seed), 60)
    scoring = IMAGES.with_grades(ordered, Taxonomy(source=CLASSES[:3]))
    ranks = {name.lower(): rank for rank, name in enumerate(ordered)}
    pairs = np.array(CLASSES)[np.c_[answers.truth, answers.guesses]]
    truth, guess = np.array([[ranks[t], ranks[g]] for t, g in pairs if {t, g} <= set(ranks)]).T
    expected = {
        "quadratic_kappa": oracle.cohen_kappa_score(
            truth, guess, labels=range(4), weights="quadratic"
        ),
        "two_grades_off": np.mean(abs(truth - guess) >= 2),
    }
    at_site = compare(answers, answers, {}, CLASSES, scoring)["after"]
    summed = compare_counts(*[answers.confusion()] * 2, CLASSES, CLASSES, scoring)["after"]
    for name, value in expected.items():
        assert at_site[name] == summed[name] == pytest.approx(100 * value, abs=0.006)
        assert at_site["intervals"][name][0] < at_site[name] < at_site["intervals"][name][1]
        assert name not in headline(answers, CLASSES)


def test_one_grade_has_no_kappa():
    answers = Answers.of(*answered(["a", "a"], [[1, 0], [1, 0]], ("a", "b")))
    scores = headline(answers, "ab", IMAGES.with_grades("ab", Taxonomy(source=("a", "b"))))
    assert scores["quadratic_kappa"] is None and scores["two_grades_off"] == 0


def test_calibration_error_weighs_each_bin_by_its_images():
    sure, unsure = [0.95, 0.05], [0.55, 0.45]
    answers = Answers.of(*answered([*"aaab", "a"], [sure] * 4 + [unsure], ("a", "b")))
    assert calibration_error(answers) == pytest.approx(4 / 5 * 20 + 1 / 5 * 45)


def test_unreadable_images_and_unknown_classes_count_as_wrong():
    rows = [[1, 0], [np.nan, np.nan], [0, 1], [1, 0]]
    scores = headline(Answers.of(*answered(["a", "a", "B ", "z"], rows, ("a", "b"))), ("a", "b"))
    assert (scores["accuracy"], scores["macro_f1"], scores["new_class_f1"]) == (50, 50, 0)


def test_only_labelled_test_rows_are_scored():
    for labels, split in ((["a"], "train"), ([None], "test")):
        answers = Answers.of(*answered(labels, [[1, 0, 0, 0]], split=split))
        assert compare(answers, answers, {}, CLASSES)["after"] is None


def test_released_counts_show_no_private_class():
    labels, rows = ["a", "a", "secret", "b"], np.eye(3)[[0, 2, 2, 1]]
    counts = confusion_counts(*answered(labels, rows, ("a", "b", "secret")), ("b", "a"))
    assert counts.tolist() == [[1, 0, 0], [0, 1, 1]]


def test_pooling_matches_classes_by_name_and_keeps_patients_apart():
    one = Answers.of(*answered(["a", "b"], np.eye(2), ("a", "b")))
    other = Answers.of(*answered(["c", "A"], np.eye(2), ("c", "A")))
    pooled = Answers.pooled([one, other])
    assert pooled.confusion().tolist() == [[2, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, 0]]
    assert pooled.patient_count == 4


def test_copies_of_a_patients_image_do_not_narrow_the_interval():
    answers = random_answers(np.random.default_rng(0), 40)
    arrays = (answers.truth, answers.probabilities, answers.patients)
    copies = Answers(answers.classes, *(np.repeat(array, 10, axis=0) for array in arrays))
    once, often = (compare(a, a, {}, CLASSES)["after"]["intervals"] for a in (answers, copies))
    assert once == often
    assert once["accuracy"][1] - once["accuracy"][0] > 15


def test_the_change_is_resampled_in_pairs():
    answers = random_answers(np.random.default_rng(0), 40)
    assert compare(answers, answers, {}, CLASSES)["change"] == {"macro_f1": 0, "interval": [0, 0]}


def test_few_patients_get_no_interval():
    answers = random_answers(np.random.default_rng(0), 40, patients=[0, 1] * 20)
    results = compare(answers, answers, {}, CLASSES)
    assert results["after"]["intervals"]["macro_f1"] is None
    assert results["change"]["interval"] is None


def test_counts_alone_give_the_same_scores_and_the_binomial_interval():
    answers = random_answers(np.random.default_rng(0), 400)
    counts = answers.confusion()
    summed = compare_counts(counts, counts, CLASSES, "abc")["after"]
    assert summed["macro_f1"] == headline(answers, "abc")["macro_f1"]
    margin = 1.96 * np.sqrt(summed["accuracy"] * (100 - summed["accuracy"]) / 400)
    expected = [summed["accuracy"] - margin, summed["accuracy"] + margin]
    assert summed["intervals"]["accuracy"] == pytest.approx(expected, abs=0.8)
