"""Keeps libraries from calling their makers."""

import os


def stay_offline() -> None:
    """Switch off telemetry, update checks and run-time installs, here and in child processes.

    Flower reads these variables on import, so each package that imports it calls this first.
    """
    os.environ.update(
        FLWR_TELEMETRY_ENABLED="0",
        FLWR_DISABLE_UPDATE_CHECK="1",
        FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION="1",
        HF_HUB_DISABLE_TELEMETRY="1",
        MLFLOW_DISABLE_TELEMETRY="true",
        ORT_DISABLE_TELEMETRY="1",
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",  # On any system, this keeps a new Ray on loopback.
        RAY_USAGE_STATS_ENABLED="0",
    )
