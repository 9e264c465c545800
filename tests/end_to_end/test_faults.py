"""Runs in which a party crashes, goes silent or sends nonsense."""

import time

import numpy as np
import pytest
from end_to_end.rig import FOUR, THREE, Killed, same_state

from tada.data.synthetic import NEW_CLASS
from tada.federation import messages as m
from tada.federation.connection import RELEASE
from tada.federation.wire import encode
from tada.runtime.errors import TadaError
from tada_client.rounds.membership import is_complete
from tada_server.rounds.status import read_status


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


def test_a_step_whose_reply_was_lost_gets_the_same_reply_again(make, undisturbed):
    rig = make(sites=3)

    def between(name, request, deliver):
        reply = deliver()
        if isinstance(request, m.Peers | m.Mask | m.Survivors | m.Unmask):
            assert encode(deliver()) == encode(reply)
        return reply

    rig.between = between
    assert rig.federate().history == undisturbed.saved.history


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
    with pytest.raises(TadaError, match=r"partial.*site-3: silent"):
        rig.federate()
    status = read_status(rig.folder)
    assert (status.round, status.ended_early, status.lacking) == (1, True, ("site-3",))
    assert NEW_CLASS.encode() in rig.predictions("site-1")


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


STEPS = [m.Round, m.Peers, m.Mask, m.Survivors, m.Unmask]


@pytest.mark.parametrize("step", STEPS)
def test_the_coordinator_ends_a_sum_at_the_step_that_too_few_sites_answer(make, step):
    rig, asked = make("rounds=1", sites=3), []

    def between(name, request, deliver):
        if isinstance(request, m.FinishAlone):
            raise Killed
        asked.append(type(request))
        return b"" if name == "site-3" and isinstance(request, step) else deliver()

    rig.between = between
    with pytest.raises(Killed):
        rig.federate()
    assert asked[-1] is step
    assert "too few sites" in rig.saved.failure.lower()
