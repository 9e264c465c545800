"""The supervised process of ``tada-client --site``."""

import logging
import sys
from pathlib import Path

from tada.runtime.errors import TadaError
from tada.runtime.logs import quieten_flower
from tada.runtime.supervision import work_supervised

_log = logging.getLogger("tada_client")


def take_part(config: Path) -> None:
    # Imported late: they take seconds, and the parent must be watched from the start.
    from tada.report.results import RESULTS
    from tada_client.rounds.app import client_app
    from tada_client.rounds.membership import Membership, is_complete, require_success
    from tada_client.site.folder import Site
    from tada_client.site.outcome import describe_choice
    from tada_client.transport.link import Link, renewal_notice
    from tada_client.transport.supernode import run_supernode

    def is_done() -> bool:
        if site.failure:
            raise site.failure
        membership = Membership.load(site.folder)
        return membership.closed and (membership.plan != earlier or is_complete(site.folder))

    quieten_flower()
    site = Site(config)
    membership = Membership.load(site.folder)
    earlier = membership.plan if membership.closed else None
    link = Link(site.folder, site.config.connection)
    if link.identity.member.expires_soon:
        _log.warning("This site's %s", renewal_notice(link.identity))
    _log.info("%s is connecting to %s.", site.name, link.address)
    run_supernode(link, client_app(site), is_done=is_done)
    if not is_done():
        raise TadaError(
            "The run ended without this site. To get the final model, start this command again, "
            "and ask the coordinator to repeat `tada-server run`."
        )
    for line in describe_choice(RESULTS.read_json(site.folder / "results.json"), config):
        _log.info("%s", line)
    _log.info("%s Its results are in %s.", require_success(site.folder).sentence, site.folder)


if __name__ == "__main__":
    path = Path(sys.argv[1])
    work_supervised(path.parent, "site.log", lambda: take_part(path))
