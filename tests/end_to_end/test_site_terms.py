"""Runs in which a site's privacy settings decide what leaves it."""

import logging
import re
from contextlib import suppress

import numpy as np
import pytest
import yaml
from end_to_end.rig import FOUR, THREE, Killed, same_state

from tada.adaptation.state import NOISY_SUMS
from tada.data import read_samples
from tada.data.synthetic import NEW_CLASS, SITE_STAINS, write_folder
from tada.federation import messages as m
from tada.runtime.errors import TadaError
from tada_client.forgetting import forget
from tada_client.outgoing import budget
from tada_client.outgoing.contribution import Contribution
from tada_client.outgoing.ledger import read_ledger
from tada_client.rounds.membership import start_again
from tada_server.rounds import checkpoint


def test_two_sites_adapt_alone_and_share_nothing_unless_both_allow_it(make):
    rig = make(sites=2)
    assert not rig.federate().has_model
    assert not rig.replies(m.Names) + rig.replies(m.Vector)
    assert NEW_CLASS.encode() in rig.predictions("site-1")

    allowed = {"privacy": {"min_sites": 2}}
    rig = make("rounds=1", sites=2, own={"site-1": allowed, "site-2": allowed})
    assert rig.federate().history[1].sites == ("site-1", "site-2")


def test_a_site_with_stricter_terms_stays_out_and_the_others_go_on(make):
    rig = make("rounds=1", "privacy.masking=false", own={"site-4": {"privacy": {"masking": True}}})
    assert rig.federate().history[1].sites == THREE
    assert "site-4" not in dict(rig.replies(m.Vector))


def test_a_private_class_is_never_named_and_still_trains_the_sites_own_model(make):
    private = {"privacy": {"private_classes": [NEW_CLASS]}}
    rig = make("rounds=1", sites=3, own={"site-1": private, "site-2": private})
    assert NEW_CLASS not in rig.federate().terms.classes
    assert not any(NEW_CLASS.encode() in data for _, data in rig.received)
    assert f",{NEW_CLASS},".encode() in rig.predictions("site-1")
    held = {note for entry in read_ledger(rig.sites["site-1"].folder) for note in entry.withheld}
    assert f'labels of "{NEW_CLASS}": private' in held


def test_folders_named_after_patients_stay_at_the_site(make, tmp_path, caplog):
    write_folder(tmp_path, {NEW_CLASS: 12}, labelled=6, stain=SITE_STAINS["site-1"], size=32)
    (tmp_path / NEW_CLASS).rename(tmp_path / "Jane Doe")
    rig = make("rounds=1", own={"site-4": {"data": str(tmp_path)}})
    assert rig.federate().history[1].sites == FOUR
    assert not any(b"Jane" in data for _, data in rig.received)
    assert b"Jane" not in rig.predictions("site-1")
    assert b",Jane Doe," in rig.predictions("site-4")
    assert re.search('site-4: These labels stay .*"Jane Doe".*`classes:`', caplog.text)
    assert "masking cannot hide" not in caplog.text


def test_a_class_is_shared_where_the_site_or_the_coordinator_lists_it(make, caplog):
    def named(*overrides):
        rig = make("rounds=1", *overrides, sites=3, own={"site-2": {"classes": []}})
        told = []

        def between(name, request, deliver):
            if isinstance(request, m.Round):
                told.append("site-1: No other site has named" in caplog.text)
            return deliver()

        caplog.clear()
        rig.between = between
        rig.federate()
        notes = (
            note for entry in read_ledger(rig.sites["site-2"].folder) for note in entry.withheld
        )
        names = [reply.classes for _, reply in sorted(rig.replies(m.Names))]
        return names, told[0], any("not listed" in note for note in notes)

    assert named() == ([(NEW_CLASS,), (), ()], True, True)
    assert named(f"classes=[{NEW_CLASS}]") == ([(NEW_CLASS,), (NEW_CLASS,), ()], False, False)


@pytest.mark.parametrize("damaged", [False, True])
def test_sites_whose_images_are_mostly_unreadable_do_not_make_up_a_sum(make, tmp_path, damaged):
    files = list(write_folder(tmp_path, {NEW_CLASS: 12}, labelled=0, size=32))
    for file in files[3:]:
        file.write_bytes(b"no image") if damaged else file.unlink()
    (table := tmp_path / "table.csv").write_text("\n".join(["path", *map(str, files)]))
    rig = make("rounds=1", sites=3, own={name: {"data": str(table)} for name in THREE[1:]})
    with suppress(TadaError):
        rig.federate()
    assert not rig.replies(m.Vector)
    reasons = {name: reply.reason for name, reply in rig.replies(m.Declined)}
    assert reasons == dict.fromkeys(THREE[1:], "patients")


def test_scores_leave_only_where_enough_sites_add_theirs(make):
    own = {"site-1": {"privacy": {"scores": "none"}}, "site-2": {"privacy": {"scores": "per-site"}}}
    step = make("rounds=1", sites=3, own=own).federate().history[1]
    assert list(step.own_scores) == ["site-2"]
    assert step.scores == step.own_scores["site-2"]


def test_a_repeated_round_is_not_summed_over_other_sites(make):
    rig, checkpoints = make(), []

    def until_round_two(name, request, deliver):
        if isinstance(request, m.Round):
            checkpoints.append(rig.saved)
            if request.round == 2:
                raise Killed
        return deliver()

    rig.between = until_round_two
    with pytest.raises(Killed):
        rig.federate()
    checkpoints[0].save(rig.folder)
    rig.received.clear()
    rig.offline.add("site-4")
    rig.between = lambda name, request, deliver: deliver()
    with pytest.raises(TadaError, match="already summed over other sites"):
        rig.federate()
    assert rig.replies(m.Vector)
    assert not rig.replies(m.Shares)


def test_a_vector_kept_from_a_looser_policy_does_not_leave(make):
    rig = make("rounds=1")
    config = rig.sites["site-4"].folder / "config.yaml"

    def between(name, request, deliver):
        if name == "site-4" and isinstance(request, m.Peers):
            stricter = yaml.safe_load(config.read_text()) | {"privacy": {"min_patients": 9}}
            config.write_text(yaml.safe_dump(stricter))
            rig.restart(name)
        return deliver()

    rig.between = between
    assert rig.federate().history[1].sites == THREE


def test_an_errors_text_stays_at_the_site(make, undisturbed, tmp_path, caplog):
    (table := tmp_path / "jane-doe.csv").write_text("no,such,columns\n")
    rig = make(own={"site-4": {"data": str(table)}})
    with caplog.at_level(logging.INFO, "tada_server"):
        assert same_state(rig.federate(), undisturbed.saved)
    assert "jane-doe" in str(rig.sites["site-4"].failure)
    assert "site-4: failing" in caplog.text
    assert "jane-doe" not in caplog.text + repr(rig.received)


def test_one_sites_differential_privacy_puts_noise_on_its_vector_only(make):
    rig = make(
        "rounds=1", "privacy.masking=false", sites=3, own={"site-1": {"privacy": {"epsilon": 1}}}
    )
    assert rig.federate().history[1].sites == THREE
    first = {name: reply.arrays["vector"] for name, reply in reversed(rig.replies(m.Vector))}
    assert np.count_nonzero(first["site-1"]) == rig.saved.arrays[NOISY_SUMS].size
    assert 0 < np.count_nonzero(first["site-2"]) < np.count_nonzero(first["site-1"]) / 2
    assert [len(budget.multipliers(site.folder)) for site in rig.sites.values()] == [1, 0, 0]


def test_a_privacy_budget_survives_restarts_and_stops_the_site(make):
    rig = make("privacy.epsilon=4", sites=3)
    restarted = []

    def between(name, request, deliver):
        reply = deliver()
        if name == "site-1" and isinstance(reply, m.Vector) and not restarted:
            restarted.append(rig.restart(name))
        return reply

    rig.between = between
    saved = rig.federate()
    assert [step.sites for step in saved.history[1:]] == [THREE, THREE]
    assert saved.after is None
    assert len(budget.multipliers(rig.sites["site-1"].folder)) == 2

    checkpoint.start_again(rig.folder, rig.config)
    for name in THREE:
        start_again(rig.sites[name].folder)
        rig.restart(name)
    rig.received.clear()
    with pytest.raises(TadaError, match=r"The run failed.*budget is spent"):
        rig.federate()
    assert {reply.reason for _, reply in rig.replies(m.Declined)} == {"budget"}
    assert not rig.replies(m.Vector)


@pytest.mark.parametrize("stop", [m.Advert, m.Vector])
def test_an_update_stored_before_forget_is_not_sent_after_it(make, stop, tmp_path):
    """It is made anew, unless it has left: then the two would differ by the patient."""
    rig, stored = make("rounds=1"), []
    site = rig.sites["site-1"]

    def between(name, request, deliver):
        reply = deliver()
        if name == "site-1" and isinstance(reply, stop) and rig.saved.round == 0:
            stored.append(Contribution.load(site.folder).digest)
            if len(stored) == 1:
                raise Killed
        return reply

    rig.between = between
    with pytest.raises(Killed):
        rig.federate()
    labelled = next(s for s in read_samples(site.config) if s.label and s.split == "train")
    forget(site.folder, site.config.model_copy(update={"cache": tmp_path}), labelled.patient)
    rig.restart("site-1")
    assert rig.federate().history[1].sites == (FOUR if stop is m.Advert else FOUR[1:])
    assert stored[0] not in stored[1:]
