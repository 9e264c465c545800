"""Runs in which a site states its class mix, and the federation its grades."""

import pytest
from end_to_end.rig import THREE

from tada.adaptation.methods.shot import Shot
from tada.report.results import RESULTS
from tada.runtime.errors import TadaError
from tada_client.evaluating.evaluation import evaluate
from tada_client.evaluating.presentation import tables
from tada_sim.results import summarise


def test_they_reach_the_method_and_the_results(make, monkeypatch):
    mixes = []
    monkeypatch.setattr(Shot, "begin", lambda _, site: mixes.append(site.class_mix) or site)
    own = {"site-3": {"class_mix": {"fat": "61.25%"}}}
    settings = "method=shot", "rounds=1", "training.steps=2", "ordered=[fat, stroma, tumour]"
    rig = make(*settings, sites=3, own=own)
    rig.federate()
    assert [mix[0] for mix in mixes if mix is not None] == [pytest.approx(0.6125)]
    assert not any(b"class_mix" in data or b"0.6125" in data for _, data in rig.received)

    pooled, site = summarise(rig.out, name="run", sites=THREE), rig.sites["site-1"]
    summed, alone = (RESULTS.read_json(f / "results.json") for f in (rig.folder, site.folder))
    evaluated = evaluate(site.config, site.config, site.folder, ())
    for score in ("quadratic_kappa", "two_grades_off"):
        assert summed["after"][score] == pooled["after"][score] is not None
        assert evaluated[score] == alone["after"][score] is not None
    assert "Quadratic kappa" in [row[0] for row in next(tables(evaluated)).rows]
    for folder in (rig.out, rig.folder, site.folder):
        assert "Two or more grades off" in (folder / "report.html").read_text()


def test_a_misspelt_grade_stops_the_coordinator_before_the_run(make):
    rig = make("ordered=[fat, tumor]", sites=3)
    with pytest.raises(TadaError, match=r'ordered: "tumor" is no class. Did you mean "tumour"'):
        rig.federate()
    assert not rig.received
