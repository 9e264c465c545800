import itertools
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from tada.adaptation.state import NOISY_SUMS, State, Update
from tada.data import Sample
from tada.federation import messages as m
from tada.federation.privacy.settings import Privacy
from tada.runtime.errors import TadaError
from tada.scores.predictions import Predictions
from tada_client.outgoing.ledger import Ledger, read_ledger
from tada_client.outgoing.policy import Declining, Policy, check_private_classes
from tada_client.outgoing.release import Outgoing, release

CLASSES = ("common", "rare", "secret")


def rows(label, images, patients, split="train"):
    return [Sample("x", Path(), label, f"{label}{i % patients}", split) for i in range(images)]


TRAIN = rows("common", 5, 5) + rows("rare", 30, 4) + rows("secret", 9, 9)
POLICY = Policy(Privacy(private_classes=("Secret ",), max_norm=10), TRAIN, listed=CLASSES)
UPDATE = Update(
    deltas={"class/head": np.ones((3, 4)), "adapter": np.array([[30.0, 40.0], [3.0, 4.0]])},
    weight=2,
    evidence=np.array([5.0, 30.0, 9.0]),
    patients=18,
    class_patients=np.array([5, 4, 9]),
)


def test_a_small_or_private_class_is_not_named():
    names, withheld = POLICY.names()
    assert names == ("common",)
    assert withheld == ('labels of "rare": fewer than 5 patients', 'labels of "secret": private')


def test_a_label_of_a_test_row_names_no_class():
    assert Policy(Privacy(), rows("common", 9, 9, "test"), listed=CLASSES).names() == ((), ())


def test_rows_of_small_and_private_classes_are_withheld_and_long_rows_bounded():
    screened = POLICY.update(UPDATE, CLASSES)
    assert screened.arrays["evidence"].tolist() == [5, 0, 0]
    assert screened.arrays["class/head"].sum(axis=1).tolist() == [20, 0, 0]
    assert screened.arrays["adapter"].tolist() == [[12, 16], [6, 8]]
    assert 'update of "rare": fewer than 5 patients' in screened.withheld
    assert "the part of adapter beyond a norm of 10" in screened.withheld


def test_a_site_that_holds_back_its_update_does_not_count_towards_the_sum():
    with pytest.raises(Declining, match="patients"):
        POLICY.update(replace(UPDATE, patients=4), CLASSES)
    with pytest.raises(Declining, match="patients"):
        Policy(Privacy(), TRAIN).update(replace(UPDATE, patients=0), CLASSES)


def test_unreadable_images_count_for_nothing():
    policy = Policy(Privacy(), rows("common", 6, 6), listed=CLASSES, unreadable={0, 1})
    assert policy.names()[0] == ()
    assert not policy.has_enough_patients()
    test = rows("common", 6, 6, "test")
    predictions = {"s": Predictions(CLASSES, np.eye(3)[[0] * 6], *np.zeros((3, 6)))}
    assert Policy(Privacy(), test, unreadable={0}).scores(predictions, CLASSES).arrays
    assert not Policy(Privacy(), test, unreadable={0, 1}).scores(predictions, CLASSES).arrays


def test_a_site_with_few_patients_or_a_broken_update_joins_no_sum():
    with pytest.raises(Declining, match="patients"):
        Policy(Privacy(), rows(None, 30, 4)).update(UPDATE, CLASSES)
    with pytest.raises(Declining, match="values"):
        POLICY.update(replace(UPDATE, deltas={"adapter": np.array([np.nan])}), CLASSES)


def test_scores_show_nothing_of_small_and_private_classes():
    test = [replace(sample, split="test") for sample in TRAIN]
    guesses = np.eye(3)[[0, 0, 0, 1, 2] + [1] * 30 + [2] * 9]
    predictions = {"s": Predictions(CLASSES, guesses, *np.zeros((3, len(test))))}
    screened = Policy(Privacy(private_classes=("secret",)), test).scores(predictions, CLASSES)
    assert screened.arrays["s"].tolist() == [[3, 1, 0, 1], [0] * 4, [0] * 4]
    for privacy in (Privacy(scores="none"), Privacy(epsilon=1)):
        assert Policy(privacy, test).scores(predictions, CLASSES).arrays == {}


def test_under_differential_privacy_the_names_do_not_depend_on_the_data():
    for samples in (TRAIN, TRAIN[:3], []):
        assert Policy(Privacy(epsilon=1), samples, listed=["rare"]).names()[0] == ("rare",)


def test_differential_privacy_refuses_images_without_a_patient_unless_declared():
    samples = [replace(TRAIN[0], patient_known=False, place="labels.csv, row 2")]
    with pytest.raises(TadaError, match="row 2 has no patient id"):
        Policy(Privacy(epsilon=1), samples)
    Policy(Privacy(epsilon=1, one_image_per_patient=True), samples)


def patient_sum(terms, multiplier, width=4):
    state = State(CLASSES, {NOISY_SUMS: np.zeros((3, width))})
    patients = [{NOISY_SUMS: np.outer(np.eye(3)[row], [value] * width)} for row, value in terms]
    return POLICY.patient_sum(patients, state, multiplier).arrays[NOISY_SUMS]


def test_one_patient_moves_a_noisy_sum_by_at_most_one():
    assert np.linalg.norm(patient_sum([(0, 50), (0, np.nan)], 0)) == pytest.approx(1)
    assert patient_sum([], 2, width=7000).std() == pytest.approx(2, rel=0.05)


def test_a_sum_over_patients_without_noise_withholds_small_classes():
    assert patient_sum([(0, 0.25)] * 5 + [(1, 0.25)] * 4, None).sum(axis=1).tolist() == [5, 0, 0]


def test_the_coordinator_can_tighten_and_never_loosen():
    loose = {"masking": False, "min_sites": 2, "min_patients": 1, "max_norm": 1e4}
    loose |= {"scores": "per-site", "epsilon": None, "delta": 1e-3, "private_classes": ()}
    strict = {"masking": True, "min_sites": 4, "min_patients": 9, "max_norm": 1}
    strict |= {"scores": "none", "epsilon": 2, "delta": 1e-7, "private_classes": ("a",)}
    loose["colluding_sites"], strict["colluding_sites"] = 0, 2
    for own, demand in itertools.permutations([Privacy(**loose), Privacy(**strict)]):
        assert own.tightened(demand) == Privacy(**strict)
    assert Privacy(**loose).tightened(Privacy()) == Privacy(**loose)
    assert not Privacy().tightened(Privacy(one_image_per_patient=True)).one_image_per_patient


class Gossip(m.Reply):
    text: str


VECTOR = {"vector": np.zeros(2, np.uint64)}


@pytest.mark.parametrize(
    "reply",
    [
        Gossip(text="/data/patient-7.png"),
        m.Vector(masked=False, arrays=VECTOR),
        m.Vector(masked=True, arrays=VECTOR | {"features": np.zeros(2)}),
        m.Vector(masked=True, arrays={"vector": np.zeros(3, np.uint64)}),
        m.Vector(masked=True, arrays=VECTOR, own_scores=[[1, 2]]),
    ],
)
def test_the_way_out_is_closed_to_whatever_is_not_listed(tmp_path, reply):
    ledger = Ledger(tmp_path)
    release(Outgoing(m.Vector(masked=True, arrays=VECTOR), 1, {"w": (2,)}), Privacy(), ledger)
    with pytest.raises(PermissionError):
        release(Outgoing(reply, 1, {"w": (2,)}), Privacy(), ledger)
    assert [entry.tensors for entry in read_ledger(tmp_path)] == [{"w": (2,)}]


def test_only_a_listed_class_is_named_and_in_the_lists_spelling():
    train = rows("Jane Doe", 6, 6) + rows("POLYP", 6, 6) + rows("fat", 6, 6)
    assert Policy(Privacy(), train).names()[0] == ()
    policy = Policy(Privacy(), train, known=["Fat"], listed=["polyp", "unseen"])
    assert policy.names()[0] == ("polyp",)
    assert policy.withheld_classes() == {"Jane Doe": "not listed under `classes`"}


def test_a_mistyped_private_class_is_refused():
    check_private_classes(["Mucus "], ["mucus", "fat"])
    with pytest.raises(TadaError, match='Did you mean "mucus"'):
        check_private_classes(["mucous"], ["mucus", "fat"])
