import numpy as np
import pytest

from tada.data import Sample
from tada.report.results import compare
from tada.scores.metrics import Answers
from tada.scores.predictions import Predictions
from tada.scores.scoring import IMAGES
from tada_client.site.comparison import Comparison

TRUTH = "a" * 100 + "b" * 100 + "c" * 100


def predicting(labels, classes="abc"):
    probabilities = np.array([[float(label == name) for name in classes] for label in labels])
    return Predictions(tuple(classes), probabilities, *np.zeros((3, len(labels))))


def objections(old, new, *, truth=TRUTH, split="test", patients=300, excused=()):
    samples = [
        Sample(str(row), None, label.strip() or None, str(row % patients), split=split)
        for row, label in enumerate(truth)
    ]
    old, new = (p if isinstance(p, Predictions) else predicting(p) for p in (old, new))
    scores = compare(Answers.of(samples, old), Answers.of(samples, new), {}, "abc")
    comparison = Comparison(samples, old, new, scores["after"] and scores, IMAGES, excused)
    return " ".join(comparison.objections())


@pytest.mark.parametrize(
    ("errors", "patients", "worse"),
    [(0, 300, False), (2, 300, False), (10, 300, True), (10, 4, False), (40, 4, True)],
)
def test_a_drop_counts_if_it_is_beyond_chance_or_large(errors, patients, worse):
    new = "b" * errors + TRUTH[errors:]
    assert ("falls from 100.0" in objections(TRUTH, new, patients=patients)) == worse
    assert not objections(new, TRUTH, patients=patients)


def test_a_rare_class_is_lost_even_where_the_mean_rises():
    truth = TRUTH[:205]
    found = objections(
        "b" * 70 + truth[70:140] + "a" * 60 + "ccccc", truth[:200] + "a" * 5, truth=truth
    )
    assert found == 'It has lost the class "c".'


def test_a_class_is_lost_without_test_labels_too():
    without, unlabelled = TRUTH.replace("c", "a"), {"truth": " " * 300, "split": "train"}
    assert 'lost the class "c"' in objections(TRUTH, predicting(without, "ab"), **unlabelled)
    assert not objections(TRUTH, predicting(without, "ab"), excused=["C"], **unlabelled)
    assert not objections(TRUTH, without, **unlabelled)
    assert 'lost the class "c"' in objections(TRUTH, without, split="train")


def test_a_new_class_does_not_hide_harm_to_the_earlier_ones():
    old = predicting(TRUTH.replace("c", "a"), "ab")
    assert not objections(old, "c" * 10 + TRUTH[10:])
    assert objections(old, "c" * 30 + TRUTH[30:]) == (
        "Sensitivity on the earlier classes falls from 100.0 to 85.0."
    )


def test_a_swap_is_suspect_unless_test_labels_vouch_for_it():
    swapped = TRUTH.translate(str.maketrans("ab", "ba"))
    assert 'swaps most images of the classes "a", "b"' in objections(swapped, TRUTH, split="train")
    assert not objections(swapped, TRUTH)
