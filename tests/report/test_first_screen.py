"""The verdicts of a report's first screen, on answers whose truth is known."""

import numpy as np

from tada.report.first_screen import class_verdicts, mistakes, verdict
from tada.report.results import compare, compare_counts
from tada.scores.metrics import Answers

CLASSES = tuple("abcde")


def answers(truth, guesses):
    truth, guesses = ([CLASSES.index(name) for name in names] for names in (truth, guesses))
    return Answers(CLASSES, np.array(truth), np.eye(5)[guesses], np.arange(len(truth)))


def scores(truth, before, after):
    return compare(answers(truth, before), answers(truth, after), {}, CLASSES)


def test_each_class_gets_the_verdict_that_its_patients_support():
    truth = "a" * 20 + "b" * 20 + "c" * 20 + "dd"
    before, after = "e" * 20 + "b" * 20 + "c" * 20 + "ee", "a" * 20 + "be" * 10 + "c" * 20 + "dd"
    expected = {"better": ["a"], "worse": ["b"], "same": ["c"], "unclear": ["d"]}
    paired = scores(truth, before, after)
    counts = (answers(truth, guesses).confusion() for guesses in (before, after))
    for found in (paired, compare_counts(*counts, CLASSES, CLASSES)):
        assert class_verdicts(found, "images") == expected
    assert mistakes(paired["after"], "images") == [(10, 20, "b", "e")]


def test_yes_and_no_need_more_than_chance():
    truth = "ab" * 20
    for before, after, expected in [
        ("a" * 40, truth, "better"),
        (truth, "a" * 40, "worse"),
        (truth, truth, "same"),
        ("b" + truth[1:], truth, "unclear"),
    ]:
        assert verdict(scores(truth, before, after), "macro_f1") == expected
    assert verdict(scores("abab", "baba", "abab"), "macro_f1") == "unclear"


def test_a_perfect_score_claims_no_certainty():
    intervals = scores("ab" * 10, "a" * 20, "ab" * 10)["after"]["intervals"]
    assert intervals["macro_f1"] is None
    assert intervals["accuracy"] == [83.16, 100]
