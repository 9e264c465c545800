"""The supervised process of ``tada-server run``."""

import logging
import sys
from collections.abc import Sequence
from pathlib import Path

from tada.federation.connection import address
from tada.federation.trust import Registry
from tada.federation.trust.identity import mutual_tls
from tada.runtime.logs import quieten_flower
from tada.runtime.settings import load_settings
from tada.runtime.supervision import work_supervised
from tada_server.config import CoordinatorConfig
from tada_server.rounds.status import read_status
from tada_server.transport.expiry import expiry_warnings
from tada_server.transport.presence import Presence

FAREWELL_SECONDS = 5
"""How long the coordinator stays to tell the sites that the run is complete."""

_log = logging.getLogger("tada_server")


def coordinate(folder: Path, health_address: str, overrides: Sequence[str]) -> None:
    # Imported late: they take seconds, and the parent must be watched from the start.
    from tada.report.coordinator import describe_total
    from tada.report.results import RESULTS
    from tada_server.rounds.app import server_app
    from tada_server.transport.gateway import Gateway
    from tada_server.transport.health import serving_health
    from tada_server.transport.listener import bind, listen
    from tada_server.transport.superlink import SuperLink

    quieten_flower()
    config = load_settings(CoordinatorConfig, folder / "config.yaml", overrides)
    connection, registry = config.connection, Registry(folder)
    for warning in expiry_warnings(folder):
        _log.warning("%s", warning)
    superlink, port = SuperLink(registry), bind(connection)
    with serving_health(health_address) as health:
        gateway = Gateway(
            superlink,
            registry,
            max_reply_mb=connection.max_reply_mb,
            on_presence=lambda online: Presence(health, online).write(folder),
            current_run=lambda: status.id if (status := read_status(folder)) else "",
        )
        Presence(health, []).write(folder)
        loop = listen(port, mutual_tls(folder, server=True), gateway)
        superlink.on_message = lambda: loop.call_soon_threadsafe(gateway.announce)
        public = address(connection.listen, connection.port)
        _log.info("Listening on %s. The health service is on %s.", public, health)
        try:
            superlink.run_app(server_app(folder, config))
        finally:
            # After a failure that a restart can mend, the sites are left waiting for it.
            if (status := read_status(folder)) and status.over:
                loop.call_soon_threadsafe(gateway.dismiss)
                superlink.wait_until_sites_left(FAREWELL_SECONDS)
    for line in describe_total(RESULTS.read_json(folder / "results.json")):
        _log.info("%s", line)
    _log.info("%s Its results are in %s.", status and status.summary, folder)


if __name__ == "__main__":
    path = Path(sys.argv[1])
    work_supervised(path, "coordinator.log", lambda: coordinate(path, sys.argv[2], sys.argv[3:]))
