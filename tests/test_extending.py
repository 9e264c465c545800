"""Each example of docs/extending.md, installed as it says, in a simulated federation."""

import re
import tomllib
from pathlib import Path

import pytest
import torch
from conftest import TINY
from plugins import install

import tada
from tada.data import synthetic
from tada_sim.run import simulate

PAGE = (Path(__file__).parents[1] / "docs/extending.md").read_text()
(PROJECT,) = map(tomllib.loads, re.findall(r"```toml\n(.*?)```", PAGE, re.S))
SOURCES = re.findall(r"```python\n(.*?)```", PAGE, re.S)
EXAMPLES = dict(zip(PROJECT["project"]["entry-points"], SOURCES, strict=True))


@pytest.fixture
def run(monkeypatch, tmp_path):
    def run(group, *overrides):
        ((name, target),) = PROJECT["project"]["entry-points"][group].items()
        scenario = synthetic.write_scenario(tmp_path, TINY, train=20, test=6)
        with pytest.raises(tada.TadaError, match=name):
            simulate(scenario, tmp_path / "refused", overrides=overrides)
        assert EXAMPLES[group].count("\n") < 60
        module, entry = target.partition(":")[0], {group: f"{name} = {target}"}
        install(monkeypatch, tmp_path / "installed", module, EXAMPLES[group], entry)
        results = simulate(scenario, tmp_path / "run", overrides=overrides)
        model = tada.load_model(tmp_path / "run/sites/site-3")
        _, predictions = model.predict_data(tmp_path / "site-3.csv")
        assert synthetic.NEW_CLASS in predictions.labels  # Only other sites have labels for it.
        return results, model._model

    return run


def test_a_method(run):
    results, model = run("tada.methods", "method=nearest-mean", "method_options.sharpness=5")
    assert results["method"] == "nearest-mean" and "offset" in model.weights
    assert results["after"]["macro_f1"] > results["before"]["macro_f1"] + 10


def test_a_task(run, tmp_path):
    results, model = run("tada.tasks", "task=grading", "method=tada")
    assert results["after"]["kappa"] > 0
    near, far = model._head.losses(9 * torch.eye(4)[[1, 3]], torch.eye(4)[[0, 0]] > 0)
    assert far > near + 1
    assert "Quadratic kappa" in (tmp_path / "run/report.html").read_text()


def test_an_encoder(run):
    _, model = run("tada.encoders", "model.backbone=squeezenet", "method=shot")
    assert model.package.info.loader == "squeezenet" and model.network.backbone.width == 512
