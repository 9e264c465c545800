"""Runs that fail or are cut short say so everywhere, and replace no model."""

import json

import pytest
from deploy.federation import client, server
from end_to_end.rig import THREE

from tada.data.synthetic import NEW_CLASS
from tada.federation import messages as m
from tada.federation.trust import Registry
from tada.runtime.errors import TadaError
from tada_client.outgoing.ledger import read_ledger
from tada_client.rounds import peers
from tada_client.rounds.membership import start_again
from tada_client.site.models import Models
from tada_server.rounds import checkpoint
from tada_server.rounds.status import STATUS, read_status


def again(rig, **settings):
    """Begin a further run, and return the bytes of every model that is in use."""
    rig.config = rig.config.model_copy(update={"seed": 1, **settings})
    checkpoint.start_again(rig.folder, rig.config)
    for name, site in rig.sites.items():
        start_again(site.folder)
        rig.restart(name)
    return in_use(rig)


def in_use(rig):
    site = rig.sites["site-3"].folder
    files = [rig.folder / "model.safetensors", site / "predictions.csv"]
    files += [site / "models" / f"{name}.safetensors" for name in ("current", "shared")]
    return [path.read_bytes() for path in files]


def assert_said_everywhere(rig, state, sentence):
    site = rig.sites["site-3"].folder
    (rig.folder / "config.yaml").touch()
    server("renew", rig.folder)
    for folder in (rig.folder, site):
        assert json.loads((folder / "results.json").read_text())["run"]["state"] == state
        assert sentence in (folder / "report.html").read_text()
    shown = server("status", rig.folder)
    assert sentence in shown and "complete" not in shown
    with pytest.raises(TadaError, match=sentence):
        server("run", rig.folder)
    with pytest.raises(TadaError, match=sentence):
        client("--site", site / "config.yaml")


def failing_from(rig, round):
    """From this round on, site-1 meets an error in every round."""

    def between(name, request, deliver):
        broken = name == "site-1" and isinstance(request, m.Round) and request.round >= round
        return m.Failed(cause="error") if broken else deliver()

    rig.between = between


@pytest.mark.parametrize(
    ("round", "state", "sentence"),
    [(1, "failed", "The run failed"), (2, "partial", "only 1 of its 2 rounds")],
)
def test_a_run_that_loses_its_peers_leaves_the_good_models_in_use(make, round, state, sentence):
    rig = make(sites=3)
    rig.federate()
    good = in_use(rig)
    assert again(rig) == good
    failing_from(rig, round)
    with pytest.raises(TadaError, match=f"{sentence}.*site-1: failing"):
        rig.federate()
    assert in_use(rig) == good
    assert NEW_CLASS.encode() in rig.predictions("site-3")
    assert [version.number for version in Models(rig.sites["site-3"].folder).versions()] == [1, 2]
    assert (rig.folder / "runs/1/model.safetensors").read_bytes() == good[0]
    assert (rig.folder / "runs/2/model.safetensors").exists() == (state == "partial")
    assert_said_everywhere(rig, state, sentence)


def test_a_partial_first_run_is_used_for_want_of_a_better_one(make):
    rig = make(sites=3)
    failing_from(rig, 2)
    with pytest.raises(TadaError, match="partial"):
        rig.federate()
    assert all(in_use(rig))
    assert_said_everywhere(rig, "partial", "only 1 of its 2 rounds")

    released = json.loads((rig.folder / STATUS).read_text())
    del released["over"], released["summary"]
    (rig.folder / STATUS).write_text(json.dumps(released | {"complete": True, "stage": "complete"}))
    assert "ended early, 1 of 2 rounds" in server("status", rig.folder)


def test_a_federation_that_has_become_too_small_fails(make):
    rig = make("rounds=1", sites=3)
    rig.federate()
    Registry(rig.folder).revoke("site-1")
    good, registry = again(rig), Registry(rig.folder)
    for site in rig.sites.values():
        (site.folder / peers.APPROVED).unlink()
    with pytest.raises(TadaError, match="The run failed"):
        rig.federate()
    assert in_use(rig) == good
    assert read_status(rig.folder).closed == THREE[1:] == tuple(registry.roster())


def test_the_report_sizes_each_kind_of_message_as_the_ledger_does(undisturbed):
    folder = undisturbed.sites["site-1"].folder
    vectors = [entry for entry in read_ledger(folder) if entry.kind == "vector"]
    rows = (folder / "report.html").read_text().split("<th>vector</th>")[1:]
    updates, scores = (row.partition("</tr>")[0] for row in rows)
    assert "final test scores" not in updates and ">2<" in updates
    assert "final test scores" in scores and ">1<" in scores
    assert f"{sum(entry.bytes for entry in vectors[:2]) / 1000:.1f} kB" in updates
