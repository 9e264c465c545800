"""Each round's figures reach a callback, TensorBoard and MLflow."""

import logging

import pytest

from tada_server.config import Tracking
from tada_server.rounds.status import RoundStatus, Status
from tada_server.rounds.tracking import Tracker

HISTORY = [
    RoundStatus(round=1, sites=("a", "b", "c"), note="", accuracy=70, macro_f1=61.5),
    RoundStatus(round=2, sites=("a", "b"), note="", accuracy=80, macro_f1=75.25),
]


def status(*, over):
    fields = {"stage": "", "ended_early": False, "sites": {}, "closed": (), "history": HISTORY}
    return Status(run=1, id="ab" * 32, round=2, rounds=2, over=over, complete=over, **fields)


def test_a_restarted_coordinator_goes_on_with_the_same_records(tmp_path, monkeypatch):
    mlflow = pytest.importorskip("mlflow")
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    from tensorboard.util.tensor_util import make_ndarray

    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    settings = Tracking(tensorboard=tmp_path / "board", mlflow=(tmp_path / "mlruns").as_uri())
    Tracker(settings, None, reported=-1).report(status(over=False), 1)
    Tracker(settings, None, reported=1).report(status(over=True), 2)

    (folder,) = settings.tensorboard.iterdir()
    points = events.EventAccumulator(str(folder)).Reload().Tensors("macro_f1")
    expected = [(1, 61.5), (2, 75.25)]
    assert sorted((p.step, make_ndarray(p.tensor_proto).item()) for p in points) == expected
    client = mlflow.MlflowClient(settings.mlflow)
    (run,) = client.search_runs([client.get_experiment_by_name("tada").experiment_id])
    points = client.get_metric_history(run.info.run_id, "macro_f1")
    assert [(p.step, p.value) for p in points] == expected and run.info.status == "FINISHED"


def test_a_store_that_fails_does_not_end_the_run(tmp_path, caplog):
    pytest.importorskip("tensorboard")
    (tmp_path / "file").touch()
    seen = []
    with caplog.at_level(logging.WARNING):
        Tracker(Tracking(tensorboard=tmp_path / "file"), seen.append, 0).report(
            status(over=True), 2
        )
    assert seen == HISTORY and caplog.text.count("Tracking stops at round 1") == 1
