"""The ServerApp that ``flwr run`` starts on a stock SuperLink."""

import logging
from pathlib import Path
from typing import cast

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from tada.federation.trust import Registry
from tada.report.coordinator import describe_total
from tada.report.results import RESULTS
from tada.runtime.errors import TadaError
from tada.runtime.logs import log_to
from tada.runtime.settings import load_settings
from tada.runtime.supervision import exclusive
from tada_server.commands.run import set_up_run
from tada_server.config import CoordinatorConfig
from tada_server.rounds.federation import Federation
from tada_server.transport.stock import SiteGrid

_log = logging.getLogger("tada_server")

app = ServerApp()


@app.main()
def _main(grid: Grid, context: Context) -> None:
    asked = context.run_config
    folder = Path(str(asked["federation"]))
    if not folder.is_absolute():
        raise TadaError(
            "Name the coordinator's folder by its absolute path on the SuperLink's machine: "
            "--run-config 'federation=\"/path/to/folder\"'."
        )
    config = load_settings(CoordinatorConfig, folder / "config.yaml")
    if set_up_run(folder, config, continues=bool(asked["continue"]), again=bool(asked["again"])):
        log_to(folder / "logs" / "coordinator.log")
        logging.getLogger("flwr").propagate = False  # It has a handler of its own.
        with exclusive(folder):
            sites = SiteGrid(grid, Registry(folder), context.run_id)
            Federation(folder, config, cast(Grid, sites)).run()
        for line in describe_total(RESULTS.read_json(folder / "results.json")):
            _log.info("%s", line)
        _log.info("The run's results are in %s.", folder)
