import json
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from conftest import TINY
from typer.testing import CliRunner

from tada.data import Sample
from tada.data.synthetic import write_scenario
from tada_sim.audit.scoring import score
from tada_sim.audit.signals import Trial
from tada_sim.audit.splits import halve
from tada_sim.cli import app

LEAKY = (
    "package.patients_per_rank=0.1",
    "package.max_rank=1000",
    "package.energy=1",
    "package.ridge=0.001",
    "package.noise=0",
    "method_options.noise=0",
    "privacy.masking=false",
    "privacy.min_patients=1",
)
NOISY = ("privacy.epsilon=0.01",)


def audited(folder, overrides, labelled=10):
    scenario = write_scenario(
        folder, TINY | {"rounds": 1}, train=32, test=10, labelled=labelled, size=32
    )
    options = [word for override in overrides for word in ("--set", override)]
    arguments = ["audit", str(scenario), "--out", str(folder / "audit"), *options]
    CliRunner().invoke(app, arguments, catch_exceptions=False)
    return json.loads((folder / "audit/audit.json").read_text())


def test_the_audit_finds_a_deliberate_leak(tmp_path):
    results = audited(tmp_path, LEAKY, labelled=2)
    assert results["source"]["auc"] > 0.95
    assert results["source"]["tpr_at_1pct_fpr"] > 0.5
    assert results["site_labelled"]["informed"]["auc"] > 0.65
    population = results["source"]["attacks"]["population"]
    assert 0.95 < population["auc"] <= results["source"]["auc"]
    assert "head/bias" in results["source"]["unread"]
    assert "head/weight" not in results["source"]["unread"]


def test_the_audit_finds_nothing_where_the_sums_are_noise(tmp_path, monkeypatch):
    seeded = SimpleNamespace(urandom=np.random.default_rng(0).bytes)
    monkeypatch.setattr("tada.equations.noise.os", seeded)
    results = audited(tmp_path, NOISY)
    assert abs(results["site_unlabelled"]["auc"] - 0.5) < 0.05


def test_the_halves_share_no_patient_and_keep_the_number_of_labels():
    def rows(label, split, patients):
        ids = [f"{label} {split} {n}" for n in range(patients)]
        return [Sample(f"{id} {i}", Path(), label, id, split) for id in ids for i in range(2)]

    samples = rows("a", "train", 5) + rows("a", "test", 20) + rows("b", "train", 7)
    samples += rows(None, "train", 30) + rows("c", "test", 9) + rows(None, "test", 9)
    rng, drawn = np.random.default_rng(0), Counter()
    for _ in range(200):
        first, second = halve(samples, rng)
        assert not {s.patient for s in first} & {s.patient for s in second}
        for half in (first, second):
            assert Counter(s.label for s in half) == {"a": 10, "b": 6, None: 30}
        drawn.update(s.patient.split()[1] for s in first if s.label == "a")
    assert abs(drawn["test"] / drawn.total() - 20 / 25) < 0.05


def test_many_useless_signals_do_not_add_up_to_a_finding():
    rng = np.random.default_rng(0)
    member, patients = np.arange(600) % 2 == 0, [str(n) for n in range(600)]
    signals = {("loss", str(n)): rng.normal(size=600) for n in range(150)}
    assert score([Trial(signals, member, patients)])["auc"] < 0.57
    signals["similarity", "telling"] = member + rng.normal(size=600) / 10
    assert score([Trial(signals, member, patients)])["tpr_at_1pct_fpr"] == 1
