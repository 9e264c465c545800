"""Each round's figures, for a callback, TensorBoard or MLflow. They are sums over the sites."""

import logging
from collections.abc import Callable
from typing import Any

from tada.runtime.extras import require
from tada_server.config import Tracking
from tada_server.rounds.status import RoundStatus, Status

log = logging.getLogger(__name__)

OnRound = Callable[[RoundStatus], object]


class Tracker:
    """Reports each round once. A tracker that fails does not end the run; a callback does."""

    def __init__(self, settings: Tracking, on_round: OnRound | None, reported: int) -> None:
        self._settings, self._on_round, self._reported = settings, on_round, max(reported, 0)
        self._writers: list[Callable[[Status, RoundStatus], None]] = []
        if settings.tensorboard:
            self._summary = require("tensorboard.summary", extra="tensorboard")
            self._writers.append(self._to_tensorboard)
        if settings.mlflow:
            self._mlflow = require("mlflow", extra="mlflow")
            self._writers.append(self._to_mlflow)

    def report(self, status: Status, rounds: int) -> None:
        """Those of the first ``rounds`` that have not been reported."""
        for figures in status.history[self._reported : rounds]:
            self._reported = figures.round
            if self._on_round:
                self._on_round(figures)
            for write in list(self._writers):
                try:
                    write(status, figures)
                except Exception as error:  # Each kind of store raises its own.
                    log.warning("Tracking stops at round %d: %s", figures.round, error)
                    self._writers.remove(write)

    def _to_tensorboard(self, status: Status, figures: RoundStatus) -> None:
        writer = self._summary.Writer(f"{self._settings.tensorboard}/{_name(status)}")
        for name, value in _numbers(figures).items():
            writer.add_scalar(name, value, figures.round)
        writer.close()

    def _to_mlflow(self, status: Status, figures: RoundStatus) -> None:
        """The run is looked up each time, so that a restarted coordinator goes on with it."""
        client, name = self._mlflow.MlflowClient(self._settings.mlflow), self._settings.experiment
        known = client.get_experiment_by_name(name)
        experiment = known.experiment_id if known else client.create_experiment(name)
        runs = client.search_runs([experiment], f"tags.tada_run = '{status.id}'")
        tags = {"tada_run": status.id}
        run = runs[0] if runs else client.create_run(experiment, tags=tags, run_name=_name(status))
        for key, value in _numbers(figures).items():
            client.log_metric(run.info.run_id, key, value, step=figures.round)
        if status.over:
            client.set_terminated(run.info.run_id, "FINISHED" if status.complete else "FAILED")


def _name(status: Status) -> str:
    return f"run-{status.run}-{status.id[:8]}"


def _numbers(figures: RoundStatus) -> dict[str, Any]:
    scores = figures.model_dump(exclude={"round", "sites", "note"}, exclude_none=True)
    return scores | {"sites": len(figures.sites)}
