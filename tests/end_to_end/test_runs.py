"""Undisturbed and further runs of the two apps. Real processes are in tests/deploy."""

import hashlib
from dataclasses import replace

import numpy as np
import pytest
from end_to_end.rig import THREE, Killed, same_state

from tada.adaptation.task import initial_state
from tada.federation import messages as m
from tada.federation.trust import Registry
from tada.federation.updates import aggregate
from tada.package.file import Package
from tada.runtime.errors import TadaError
from tada_client.outgoing.ledger import read_ledger
from tada_client.rounds import peers
from tada_client.rounds.membership import is_complete, start_again
from tada_server.rounds import checkpoint
from tada_server.rounds.status import read_status


def test_each_masked_round_equals_the_plain_mean(undisturbed):
    saved = undisturbed.saved
    package = Package.load(undisturbed.folder / checkpoint.PACKAGE)
    recipe, state = (
        saved.plan.recipe,
        initial_state(package, saved.terms.classes, saved.plan.recipe),
    )
    first = state
    learners = [
        site.learner(package, recipe, saved.terms.classes) for site in undisturbed.sites.values()
    ]
    least = undisturbed.config.privacy.min_patients
    for round in (1, 2):
        updates = [learner.train(state, round) for learner in learners]
        sent = [replace(u, evidence=u.evidence * (u.class_patients >= least)) for u in updates]
        parts = [update.summands() for update in sent]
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


def test_a_further_run_needs_each_sites_consent_and_a_changed_roster_its_approval(make):
    rig, causes = make("rounds=1"), []
    rig.federate()
    (registry := Registry(rig.folder)).revoke("site-4")
    checkpoint.start_again(rig.folder, rig.config)

    def between(name, request, deliver):
        folder = rig.sites[name].folder
        if (reply := deliver()) == m.Failed(cause="run"):
            causes.append(reply.cause)
            start_again(folder)
            rig.restart(name)
        elif reply == m.Failed(cause="roster"):
            causes.append(reply.cause)
            with pytest.raises(TadaError, match="not the fingerprint"):
                peers.approve(folder, "0000", registry.authority)
            peers.approve(folder, registry.roster().fingerprint, registry.authority)
        return reply

    rig.between = between
    saved = rig.federate()
    assert causes == ["run"] * 3 + ["roster"] * 3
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
