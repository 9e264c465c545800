"""Whole runs of the two apps, with faults between them. Real processes are in tests/deploy."""

import hashlib
import logging
import time

import numpy as np
import pytest
import yaml
from conftest import TINY
from federation.rig import Rig, same_state

from tada.connection import RELEASE
from tada.errors import TadaError
from tada.package import Package
from tada.protocol import messages as m
from tada.protocol.wire import encode
from tada.synthetic import NEW_CLASS, write_scenario
from tada.trust import Registry
from tada.updates import NOISY_SUMS, aggregate
from tada_client import budget, peers
from tada_client.ledger import read_ledger
from tada_client.membership import is_complete, start_again
from tada_server import checkpoint
from tada_server.status import read_status
from tada_sim.folders import lay_out
from tada_sim.scenario import load_scenario

THREE = ("site-1", "site-2", "site-3")
FOUR = (*THREE, "site-4")


class Killed(BaseException):
    pass


@pytest.fixture(scope="module")
def make(tmp_path_factory):
    """Builds a federation of the first ``sites`` of four, on one package and one cache."""
    root = tmp_path_factory.mktemp("scenario")
    path = write_scenario(root, {**TINY, "cache": "cache"}, train=12, test=10, size=32)
    lay_out(load_scenario(path), root / "first")
    values = yaml.safe_load(path.read_text())
    values["prepared"] = "first/coordinator/package.safetensors"
    entries = [*values["sites"], {"name": "site-4", "data": "site-1.csv"}]

    def build(*overrides, sites=4, own=None, **settings):
        chosen = [entry | (own or {}).get(entry["name"], {}) for entry in entries[:sites]]
        path.write_text(yaml.safe_dump(values | {"sites": chosen}))
        return Rig(path, tmp_path_factory.mktemp("run"), *overrides, **settings)

    return build


@pytest.fixture(scope="module")
def undisturbed(make):
    rig = make(sites=3)
    rig.federate()
    return rig


def test_each_masked_round_equals_the_plain_mean(undisturbed):
    saved = undisturbed.saved
    package = Package.load(undisturbed.folder / checkpoint.PACKAGE)
    recipe, state = saved.plan.recipe, package.initial_state(saved.terms.classes, saved.plan.recipe)
    first = state
    learners = [
        site.learner(package, recipe, saved.terms.classes) for site in undisturbed.sites.values()
    ]
    for round in (1, 2):
        parts = [learner.train(state, round).summands() for learner in learners]
        state = aggregate(state, {name: sum(part[name] for part in parts) for name in parts[0]})
    assert max(abs(state.arrays[name] - first.arrays[name]).max() for name in state.arrays) > 1e-2
    for name, array in state.arrays.items():
        np.testing.assert_allclose(saved.arrays[name], array, rtol=0, atol=1e-5)


def test_a_run_without_masks_gives_the_same_model(make, undisturbed):
    rig = make("privacy.masking=false", sites=3)
    assert same_state(rig.federate(), undisturbed.saved)
    assert not rig.replies(m.Advert)


def test_the_ledger_lists_exactly_what_the_coordinator_received(undisturbed):
    for name, site in undisturbed.sites.items():
        received = [data for sender, data in undisturbed.received if sender == name]
        digests = [hashlib.sha256(data).hexdigest() for data in received]
        assert [entry.digest for entry in read_ledger(site.folder)] == digests
        assert is_complete(site.folder)


def test_the_status_has_every_round_with_the_summed_scores(undisturbed):
    status = read_status(undisturbed.folder)
    assert (status.complete, status.ended_early, status.lacking) == (True, False, ())
    assert [(r.round, r.sites) for r in status.history] == [(1, THREE), (2, THREE)]
    assert all(0 < record.macro_f1 <= 100 for record in status.history)
    assert np.sum(undisturbed.saved.after) == 3 * 4 * 10


@pytest.mark.parametrize("victim", ["coordinator", "site-2"])
def test_a_crash_around_every_kind_of_message_changes_nothing(make, undisturbed, victim):
    rig, seen = make(sites=3), set()

    def crash(moment):
        if moment not in seen:
            seen.add(moment)
            if victim == "coordinator":
                raise Killed
            rig.restart(victim)
            return True
        return False

    def between(name, request, deliver):
        reply = deliver()
        # A site that dies before its reply is out gets the request again.
        return deliver() if name == "site-2" and crash(type(request)) else reply

    rig.between = between
    while True:
        try:
            rig.federate()
            break
        except Killed:
            continue
    assert {m.Plan, m.Round, m.Peers, m.Mask, m.Survivors, m.Unmask, m.Finish, m.Close} <= seen
    assert same_state(rig.saved, undisturbed.saved)
    assert rig.saved.history == undisturbed.saved.history
    assert all(rig.predictions(name) == undisturbed.predictions(name) for name in THREE)


def silence(rig, reply):
    rig.offline.add("site-4")


def wrong_shape(rig, reply):
    return m.Vector(masked=True, arrays={"vector": reply.arrays["vector"][1:]})


def not_a_number(rig, reply):
    return m.Vector(masked=True, arrays={"vector": np.full(len(reply.arrays["vector"]), np.nan)})


@pytest.mark.parametrize("fault", [silence, wrong_shape, not_a_number])
def test_the_others_sum_is_recovered_when_one_vector_is_lost(make, undisturbed, fault):
    rig = make()

    def between(name, request, deliver):
        reply = deliver()
        return fault(rig, reply) if name == "site-4" and isinstance(reply, m.Vector) else reply

    rig.between = between
    assert same_state(rig.federate(), undisturbed.saved)
    assert [step.sites for step in rig.saved.history[1:]] == [THREE, THREE]


@pytest.mark.parametrize("offset", [2**62, 2**50])
def test_a_sum_out_of_bounds_is_rejected_and_the_last_good_model_stays(make, offset):
    rig, good = make(sites=3), []

    def between(name, request, deliver):
        reply = deliver()
        if name == "site-1" and isinstance(reply, m.Vector) and rig.saved.round == 1:
            good.append(rig.saved)
            reply.arrays["vector"] = reply.arrays["vector"].copy()
            reply.arrays["vector"][0] += np.uint64(offset)
        return reply

    rig.between = between
    assert same_state(rig.federate(), good[0])
    assert "rejected" in read_status(rig.folder).history[1].note


def test_a_late_site_catches_up(make):
    rig = make()
    rig.offline.add("site-4")

    def between(name, request, deliver):
        if isinstance(request, m.Unmask):
            rig.offline.clear()
        return deliver()

    rig.between = between
    assert [step.sites for step in rig.federate().history[1:]] == [THREE, FOUR]
    assert is_complete(rig.sites["site-4"].folder)


def test_a_site_that_missed_the_end_gets_the_final_model_later(make, undisturbed):
    rig = make()
    rig.offline.add("site-4")
    rig.federate()
    assert read_status(rig.folder).lacking == ("site-4",)
    rig.offline = set(THREE)
    rig.federate()
    assert read_status(rig.folder).lacking == ()
    assert rig.predictions("site-4") == undisturbed.predictions("site-1")


def test_long_embedding_is_waited_for_and_a_slow_round_is_not(make):
    rig = make(round_limit=0.05)
    delayed, pull = {}, rig.pull_messages

    def between(name, request, deliver):
        stuck = isinstance(request, m.Round) and request.round == 2
        if name == "site-4" and isinstance(request, m.Embed):
            delayed["until"] = time.monotonic() + 0.5
        return None if name == "site-4" and stuck else deliver()

    def pull_slowly(ids):
        return pull(ids[:-1] if time.monotonic() < delayed.get("until", 0) else ids)

    rig.between, rig.pull_messages = between, pull_slowly
    assert [step.sites for step in rig.federate().history[1:]] == [FOUR, THREE]


def test_when_the_quorum_is_lost_the_others_finish_and_the_run_fails(make):
    rig = make(sites=3)

    def between(name, request, deliver):
        if isinstance(request, m.Unmask) and name == "site-3":
            rig.offline.add(name)
        return deliver()

    rig.between = between
    with pytest.raises(TadaError, match=r"site-3: silent.*last good shared model"):
        rig.federate()
    status = read_status(rig.folder)
    assert (status.round, status.ended_early, status.lacking) == (1, True, ("site-3",))
    assert NEW_CLASS.encode() in rig.predictions("site-1")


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


def test_another_release_is_named_on_both_sides(make, caplog):
    rig = make("method=source-only", sites=2)

    def between(name, request, deliver):
        if name == "site-1":
            return deliver()
        reply = deliver(encode(request).replace(RELEASE.encode(), b"8.0", 1))
        return encode(reply).replace(RELEASE.encode(), b"9.0", 1)

    rig.between = between
    rig.federate()
    assert f"site-2 runs TADA 9.0, and this machine runs {RELEASE}" in caplog.text
    assert "The coordinator runs TADA 8.0" in str(rig.sites["site-2"].failure)


def test_a_changed_package_is_not_kept(make):
    rig = make(sites=1)

    def between(name, request, deliver):
        if isinstance(request, m.PackageFile):
            request.arrays["file"] = np.r_[request.arrays["file"][:-1], ~request.arrays["file"][-1]]
        return deliver()

    rig.between = between
    with pytest.raises(TadaError, match="refused the package's signature"):
        rig.federate()
    assert not (rig.sites["site-1"].folder / "packages").exists()


def test_a_further_run_needs_each_sites_consent_and_a_changed_roster_its_approval(make):
    rig = make("rounds=1")
    rig.federate()
    Registry(rig.folder).revoke("site-4")
    checkpoint.start_again(rig.folder, rig.config)
    with pytest.raises(TadaError, match="has not agreed to a further run"):
        rig.federate()

    for name in THREE:
        start_again(rig.sites[name].folder)
        rig.restart(name)
    with pytest.raises(TadaError, match="has not approved the changed roster"):
        rig.federate()

    registry = Registry(rig.folder)
    with pytest.raises(TadaError, match="not the fingerprint"):
        peers.approve(rig.sites["site-1"].folder, "0000", registry.authority)
    for name in THREE:
        peers.approve(rig.sites[name].folder, registry.roster().fingerprint, registry.authority)
    saved = rig.federate()
    assert (saved.number, saved.history[1].sites) == (2, THREE)
    assert (rig.folder / "runs/1/results.json").exists()


def test_settings_and_roster_can_change_only_until_a_run_is_under_way(make):
    rig = make()
    checkpoint.resume_or_begin(rig.folder, rig.config, checkpoint.load_package(rig.folder))
    Registry(rig.folder).revoke("site-4")
    rig.config = rig.config.model_copy(update={"seed": 1})

    def between(name, request, deliver):
        if isinstance(request, m.Embed):
            raise Killed
        return deliver()

    rig.between = between
    with pytest.raises(Killed):
        rig.federate()
    assert (rig.saved.number, rig.saved.plan.recipe.seed, len(rig.saved.plan.roster)) == (1, 1, 3)
    rig.config = rig.config.model_copy(update={"seed": 2})
    with pytest.raises(TadaError, match="have changed since run 1 began"):
        rig.federate()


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
    assert not rig.federate().has_model
    assert {reply.reason for _, reply in rig.replies(m.Declined)} == {"budget"}
    assert not rig.replies(m.Vector)
