"""Scores of nuclei, on cases worked out by hand and against torchmetrics."""

import numpy as np
import pytest

from tada.data import Sample
from tada.data.masks.instances import Nuclei
from tada.data.sample import Masks
from tada.federation.privacy.settings import Privacy
from tada.nuclei import synthetic
from tada.recipe import Recipe
from tada.report.page import write_page
from tada.report.results import compare, describe_run
from tada.tasks.nuclei.findings import Findings
from tada.tasks.nuclei.metrics import Matches, class_scores, overall_scores
from tada.tasks.nuclei.scoring import NUCLEI
from tada_client.outgoing.policy import Policy


def row(text: str, *labels: str | None) -> Nuclei:
    """An image one pixel high: a digit is a nucleus, a dot background, and ? unknown."""
    numbers = np.array([[int(mark) if mark.isdigit() else 0 for mark in text]])
    return Nuclei.of(numbers, labels, np.array([[mark != "?" for mark in text]]))


TRUTH = row("1111.2222.3333.44......", "a", "a", "b", "b")
FOUND = row("111..2222.33......44.55", "a", "b", "b", "a", "c")


def test_a_case_worked_out_by_hand():
    # Nucleus 1 matches with an IoU of 3/4, and 2 with 1 but as another class. An IoU of exactly
    # 1/2 is no match. Nobody annotated a "c", so that class is not in the means.
    f1_of_a, pq_of_a = 2 * 1 / (2 + 2), 0.75 / (1 + 1 / 2 + 1 / 2)
    assert Matches.between(TRUTH, FOUND).scores(known=["A"]) == pytest.approx(
        {
            "binary_pq": 100 * (0.75 + 1) / (2 + 3 / 2 + 2 / 2),
            "mf1": 100 * f1_of_a / 2,
            "mf1_new": 0,
            "mpq": 100 * pq_of_a / 2,
            "mpq_new": 0,
        }
    )
    assert Matches.between(TRUTH, FOUND).scores(known=["b"])["mpq_new"] == 100 * pq_of_a


def test_counts_are_summed_over_images_and_classes_matched_by_name():
    perfect = Matches.between(row("11.22", "B", "z"), row("11.22", "b", "z"), ["z", "b"])
    pooled = Matches.pooled([Matches.between(TRUTH, FOUND), perfect])
    assert pooled.classes == ("a", "b", "c", "z")
    f1 = class_scores(pooled.confusion())["f1"]
    np.testing.assert_allclose(f1, [50, 100 * 2 / (3 + 3), np.nan, 100])


def test_what_is_found_where_nobody_looked_is_not_held_against_the_model():
    found = row("11.222.333", "a", "a", "a")
    assert Matches.between(row("11????????", "a"), found).scores()["mf1"] == 100
    assert Matches.between(row("11...?.??.", "a"), found).scores()["mf1"] == pytest.approx(200 / 3)


def test_a_nucleus_without_a_class_counts_in_the_binary_score_only():
    scores = Matches.between(row("11.22.33", "a", None, None), row("11.22...", "a", "a")).scores()
    assert (scores["mf1"], scores["binary_pq"]) == (100, 80)


def test_images_without_nuclei():
    nothing, one = row("..."), row(".1.", "a")
    assert np.isnan(list(Matches.between(nothing, nothing).scores().values())).all()
    assert set(Matches.between(one, nothing).scores().values()) == {0}
    both = Matches.pooled([Matches.between(nothing, one), Matches.between(one, one)])
    assert both.scores()["binary_pq"] == pytest.approx(200 / 3)


def spoilt(truth: Nuclei, rng: np.random.Generator) -> Nuclei:
    """Shifted, with some nuclei lost, some merged and some of another class."""
    numbers = np.arange(truth.count + 1)
    changed = rng.choice(numbers[1:], truth.count // 5, replace=False)
    numbers[changed] = (changed - 1) * rng.integers(2, size=len(changed))
    labels = [rng.choice(synthetic.CLASSES) if rng.random() < 0.3 else c for c in truth.labels]
    return Nuclei.of(np.roll(numbers[truth.instances], rng.integers(-2, 3, 2), (0, 1)), labels)


def test_scores_agree_with_torchmetrics():
    import torch
    from torchmetrics.detection import PanopticQuality

    rng, classes = np.random.default_rng(0), synthetic.CLASSES
    truths = [synthetic.field(rng)[1] for _ in range(6)]
    found = [spoilt(truth, rng) for truth in truths]

    def theirs(kinds: int) -> np.ndarray:
        """PQ, segmentation quality and recognition quality, which is F1, of each class."""
        metric = PanopticQuality(
            set(range(1, kinds + 1)), {0}, return_sq_and_rq=True, return_per_class=True
        )
        maps = [
            [np.dstack([(n.class_map(classes) + 1).clip(max=kinds), n.instances]) for n in images]
            for images in (found, truths)
        ]
        return 100 * metric(*torch.tensor(np.array(maps))).numpy()[:kinds]

    ours = Matches.pooled(
        [Matches.between(*pair, classes) for pair in zip(truths, found, strict=True)]
    )
    (pq, _, f1), binary = theirs(3).T, theirs(1)[0, 0]
    assert 10 < pq.min() < binary < 90
    expected = [binary, f1.mean(), f1[1:].mean(), pq.mean(), pq[1:].mean()]
    assert list(ours.scores(classes[:1]).values()) == pytest.approx(expected, abs=1e-3)


def test_released_counts_add_up_to_the_pooled_scores():
    rng, classes = np.random.default_rng(1), synthetic.CLASSES
    truths = [synthetic.field(rng)[1] for _ in range(4)]
    sites = [Matches.between(truth, spoilt(truth, rng)) for truth in truths]
    summed = overall_scores(sum(site.released(classes) for site in sites), np.ones(3, bool))
    assert summed == pytest.approx(Matches.pooled(sites).scores(), abs=0.05)


def test_intervals_resample_patients_and_survive_saving(tmp_path):
    good, bad = Matches.between(TRUTH, TRUTH), Matches.between(TRUTH, FOUND)
    Matches.pooled([good] * 3 + [bad] * 3).save(tmp_path / "mixed")
    results = compare(
        Matches.pooled([bad] * 6), Matches.load(tmp_path / "mixed"), {}, ["a"], NUCLEI
    )
    low, high = results["after"]["intervals"]["mf1"]
    assert 25 < low < results["after"]["mf1"] < high <= 100
    assert results["change"]["interval"] == pytest.approx([low - 25, high - 25], abs=0.011)
    assert results["after"]["classes"]["b"]["predicted_as"] == [0, 6, 0, 6]
    assert compare(bad, good, {}, [], NUCLEI)["after"]["intervals"]["mf1"] is None


def test_a_report_on_test_nuclei_without_classes_has_the_binary_score(tmp_path):
    matches = Matches.pooled([Matches.between(row("11.22", None, None), row("11...", "a"))] * 6)
    results = describe_run("simulation", "x", Recipe(task="nuclei"), "0" * 64)
    results |= compare(matches, matches, {1: matches}, ["a"], NUCLEI)
    results |= {"classes": ["a"], "sites": {}, "notes": []}
    write_page(tmp_path, results, views=[], before=matches, after=matches)
    page = (tmp_path / "report.html").read_text()
    assert "<b>66.7</b>" in page and "Confusion" not in page


def released(patients_with_b: int, patients: int, **privacy) -> np.ndarray | None:
    def sample(index: int) -> Sample:
        names = ("a", "b") if index < patients_with_b else ("a",)
        masks = Masks(None, spellings=tuple(zip(names, names, strict=True)))
        return Sample(str(index), None, None, str(index), "test", masks=masks)

    matches = Matches.pooled([Matches.between(TRUTH, FOUND)] * patients)
    findings = Findings(matches.classes, *[np.zeros(0)] * 3, matches)
    policy = Policy(Privacy(min_patients=5, **privacy), list(map(sample, range(patients))))
    return policy.scores({"key": findings}, matches.classes, NUCLEI).arrays.get("key")


def test_patient_floors_and_private_classes_hold_for_nuclei():
    assert released(5, 5).any(axis=1).tolist() == [True, True, True]
    assert released(4, 5).any(axis=1).tolist() == [True, False, True]
    assert released(4, 4) is None  # not even what was wrongly found of "c", which nobody has
    counts = released(5, 5, private_classes=["b"])
    assert not counts[1].any() and counts[0, :4].tolist() == [5, 0, 0, 5]
