"""A site that stays up between runs. While it waits, it holds neither a model nor its folder."""

import signal
import sys
import time
from pathlib import Path
from typing import NoReturn

from tada.runtime.console import notices
from tada.runtime.settings import load_settings
from tada.runtime.supervision import supervise
from tada_client.config import SiteConfig
from tada_client.rounds.membership import Membership, ask_for_consent
from tada_client.transport.link import Link

POLL_SECONDS = 2
RETRY_SECONDS = 60
"""After a fault at this site, in a run that is still going on."""


def stay_up(config: Path) -> NoReturn:
    """Take part in each run that the site has consented to, with the config and data of the day."""
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    while True:
        _await_run(config)
        try:
            supervise("tada_client.transport.take_part", str(config))
        except SystemExit as ended:
            if ended.code not in (0, 1):
                raise
            if ended.code and not Membership.load(config.parent).closed:
                notices.print(f"Trying again in {RETRY_SECONDS} s.")
                time.sleep(RETRY_SECONDS)


def _await_run(config: Path) -> None:
    notices.print("Waiting for a run.")
    link, announced = Link(config.parent, load_settings(SiteConfig, config).connection), None
    with link.http:
        while True:
            run = link.persist(link.current_run, between_tries=lambda: None)
            membership = Membership.load(config.parent)
            ours = membership.plan is not None and membership.plan.run == run
            if run and not (ours and membership.closed):
                if ours or membership.may_join(config.parent):
                    return
                if run != announced:
                    notices.print(ask_for_consent(config))
                    announced = run
            time.sleep(POLL_SECONDS)
