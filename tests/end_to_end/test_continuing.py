"""Further runs: what they start from, and whose agreement they wait for."""

import json
import time

import numpy as np
import pytest
from deploy.federation import client
from end_to_end.rig import FOUR, THREE, Killed

from tada.adaptation.state import NoisySums, State
from tada.data.synthetic import NEW_CLASS
from tada.federation import messages as m
from tada.federation.trust import Registry
from tada.runtime.errors import TadaError
from tada_client.rounds import peers
from tada_client.rounds.membership import consent, is_complete
from tada_server.rounds import checkpoint, sites
from tada_server.rounds.shared_model import carried_over
from tada_server.rounds.status import read_status


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(sites, "RETRY_SECONDS", 0.01)


def approve(rig, name):
    registry = Registry(rig.folder)
    peers.approve(rig.sites[name].folder, registry.roster().fingerprint, registry.authority)


def test_class_rows_are_carried_over_by_name_and_all_else_whole():
    old = State(("b", "Mucus"), {"class/x": np.c_[[1, 2]], "y": np.r_[3, 4], "gone": np.r_[0]})
    zeros = {"class/x": np.zeros((3, 1)), "y": np.zeros(2), "added": np.ones(1)}
    state = carried_over(old, State(("mucus", "a", "b"), zeros))
    np.testing.assert_equal(state.arrays, {"class/x": [[2], [0], [1]], "y": [3, 4], "added": [1]})
    with pytest.raises(TadaError, match="y has another shape"):
        carried_over(old, State(("mucus", "a", "b"), zeros | {"y": np.zeros(5)}))
    with pytest.raises(TadaError, match="differential privacy"):
        carried_over(old, NoisySums(old.classes, {}))


def test_a_run_continues_from_the_last_model_with_a_class_that_no_site_names_now(make):
    rig, starts = make(sites=3), []
    with pytest.raises(TadaError, match="no shared model to continue from"):
        checkpoint.start_again(rig.folder, rig.config, continues=True)
    last = rig.federate().state
    used = [
        json.loads((s.folder / "results.json").read_text())["after"] for s in rig.sites.values()
    ]
    for site in rig.sites.values():
        consent(site.folder, 1)
    checkpoint.start_again(rig.folder, rig.config, continues=True)

    def between(name, request, deliver):
        if isinstance(request, m.Round):
            starts.append(request.state)
            if len(starts) == 1:
                raise Killed
        reply = deliver()
        return reply.model_copy(update={"classes": ()}) if isinstance(reply, m.Names) else reply

    rig.between = between
    with pytest.raises(Killed):
        rig.federate()
    checkpoint.start_again(rig.folder, rig.config, continues=True)  # The same command, repeated.
    saved = rig.federate()
    assert saved.number == 2 and NEW_CLASS in saved.terms.classes
    np.testing.assert_equal(starts[1].arrays, last.arrays)
    for row, name in enumerate(saved.terms.classes):
        counts = np.sum([scores["classes"][name]["predicted_as"] for scores in used], axis=0)
        assert saved.previous[row] == counts.tolist()
    assert all(is_complete(site.folder) for site in rig.sites.values())


def test_no_clock_runs_while_a_site_decides_on_a_roster_that_changes_again(make):
    rig = make("rounds=1", own={name: {"privacy": {"min_sites": 2}} for name in FOUR})
    member = Registry(rig.folder).site("site-4")
    rig.federate()
    for site in rig.sites.values():
        consent(site.folder, 1)
    checkpoint.start_again(rig.folder, rig.config, continues=True)
    asked = []

    def between(name, request, deliver):
        if member.name in Registry(rig.folder).roster():
            Registry(rig.folder).revoke(member.name)
        reply = deliver()
        if reply == m.Failed(cause="roster"):
            asked.append((name, time.monotonic()))
            if name != "site-3" or asked[-1][1] > asked[0][1] + 10 * rig.config.deadline:
                approve(rig, name)
        return reply

    rig.between = between
    assert rig.federate().history[1].sites == THREE
    assert [name for name, _ in asked].count("site-3") > 3
    assert not any(site.failure for site in rig.sites.values())


def test_a_run_goes_on_without_a_site_that_withholds_its_consent(make):
    rig = make("rounds=1")
    rig.federate()
    for site in rig.sites.values():
        client("consent", "--site", site.folder / "config.yaml", "--runs", 2)
    client("consent", "--site", rig.sites["site-4"].folder / "config.yaml", "--runs", 0)
    checkpoint.start_again(rig.folder, rig.config, continues=True)
    assert rig.federate().history[1].sites == THREE
    assert "has not agreed to a further run" in read_status(rig.folder).sites["site-4"]
    assert [is_complete(site.folder) for site in rig.sites.values()] == [False] * 3 + [True]


def test_two_sites_are_told_the_setting_for_a_pilot_and_its_cost(make, caplog):
    rig = make("rounds=1", sites=2)
    with caplog.at_level("INFO"):
        assert rig.federate().ending.state == "alone"
    for side in ("tada_server", "tada_client"):
        said = " ".join(r.getMessage() for r in caplog.records if r.name.startswith(side))
        assert "privacy.min_sites: 2" in said and "can work out the other's update" in said
    assert read_status(rig.folder).stage == "alone"
