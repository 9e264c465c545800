"""A site's outgoing connection, and what each way of failing means."""

import logging
import secrets
import socket
import ssl
import time
from collections.abc import Callable
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from pathlib import Path
from typing import TypeVar
from urllib.request import getproxies, proxy_bypass

import httpx

from tada.federation.connection import (
    HOLD_SECONDS,
    RELEASE,
    RELEASE_HEADER,
    RUN_HEADER,
    SESSION_HEADER,
    SiteConnection,
    Verdict,
    address,
)
from tada.federation.trust import Identity
from tada.federation.trust.enrolment import KIT, Kit
from tada.federation.trust.identity import mutual_tls
from tada.runtime.errors import TadaError
from tada.runtime.logs import one_line

CLOCK_LEAD, CLOCK_LAG = 5, 300 - HOLD_SECONDS
"""The seconds by which Flower lets a site's clock be ahead of the coordinator's, and behind."""

T = TypeVar("T")
_log = logging.getLogger(__name__)


class Unreachable(TadaError):
    """The coordinator does not answer now, and may later."""


class Rejoin(Exception):
    """The coordinator has restarted."""


class RunComplete(Exception):
    """The coordinator has nothing more to ask."""


class Link:
    """Mutual TLS to the coordinator and to nowhere else: redirects are not followed."""

    def __init__(self, folder: Path, settings: SiteConnection) -> None:
        self.identity = Identity.load(folder)
        self.settings = settings
        if not (folder / KIT).exists():
            raise TadaError(
                f"{folder / KIT} is missing, so the coordinator's address is not known. Run "
                "`tada-client join` with the site's kit. A simulated site has none."
            )
        kit = Kit.read(folder / KIT)
        self.host = settings.host or kit.host
        self.address = address(self.host, settings.port or kit.port)
        self.proxy = _proxy(settings, self.host)
        self.http = httpx.Client(
            base_url=f"https://{self.address}",
            verify=mutual_tls(folder, server=False),
            proxy=self.proxy,
            trust_env=False,
            headers={RELEASE_HEADER: RELEASE, SESSION_HEADER: secrets.token_hex(16)},
            timeout=httpx.Timeout(3 * HOLD_SECONDS, connect=10),
            limits=httpx.Limits(keepalive_expiry=60),
        )

    def probe(self) -> float:
        """Ask whether the site would be let in, and return how far its clock is ahead."""
        return _clock_lead(self.attempt(self._knock))

    def current_run(self) -> str:
        """The name of the coordinator's run, if it has one yet. A request for :meth:`persist`."""
        return self._knock().headers.get(RUN_HEADER, "")

    def attempt(self, request: Callable[[], T]) -> T:
        """Make ``request`` once, and raise what its failure means for the site."""
        started = time.time()
        try:
            return request()
        except httpx.TransportError as error:
            raise self._explain(error) from error
        except httpx.HTTPStatusError as error:
            match error.response.status_code:
                case Verdict.COMPLETE:
                    raise RunComplete from None
                case Verdict.REJOIN:
                    raise Rejoin from None
                case Verdict.REFUSED:
                    reason = one_line(error.response.text)
                    raise TadaError(f"The coordinator refuses this site: {reason}") from None
                case HTTPStatus.UNAUTHORIZED if time.time() - started > CLOCK_LAG:
                    raise Unreachable("A request took so long that it expired.") from None
                case HTTPStatus.UNAUTHORIZED:
                    raise clock_error(_clock_lead(error.response)) from None
            raise

    def persist(self, request: Callable[[], T], *, between_tries: Callable[[], None]) -> T:
        """Repeat ``request`` until it is answered, more slowly the longer that takes."""
        started, reported = time.monotonic(), None
        while True:
            try:
                answer = self.attempt(request)
            except Unreachable as error:
                between_tries()
                if str(error) != reported:
                    reported = str(error)
                    _log.warning("%s Trying again until it answers.", reported)
                time.sleep(min(0.2 + (time.monotonic() - started) / 20, 10))
            else:
                if reported:
                    _log.info("Reached the coordinator at %s.", self.address)
                return answer

    def _knock(self) -> httpx.Response:
        return self.http.options("/v1/fleet/activate-node").raise_for_status()

    def _explain(self, error: httpx.TransportError) -> TadaError:
        if self.identity.member.expired:
            return TadaError(f"This site's {renewal_notice(self.identity)}")
        cause: BaseException = error
        while not isinstance(cause, OSError) and (earlier := cause.__cause__ or cause.__context__):
            cause = earlier
        if isinstance(cause, ssl.SSLCertVerificationError):
            return TadaError(
                f"{self.address} did not prove to be this federation's coordinator: "
                f"{cause.verify_message.rstrip('.')}. Check the address and this machine's clock. "
                "A proxy that inspects TLS must exempt this address, and a coordinator whose "
                "certificate has expired must run `tada-server renew`."
            )
        detail = one_line(getattr(cause, "strerror", None) or str(error)).rstrip(".")
        if self.proxy:
            return Unreachable(
                f"No answer from {self.address} through the proxy at {self.proxy.host}: {detail}. "
                "The proxy must allow CONNECT to this address, and the coordinator must be running."
            )
        if isinstance(cause, socket.gaierror):
            return Unreachable(f"Cannot look up {self.host}: {detail}. Check the name and DNS.")
        return Unreachable(
            f"No answer from {self.address}: {detail}. The coordinator must be running, and the "
            "firewall must allow outgoing TCP to it."
        )


def renewal_notice(identity: Identity) -> str:
    return (
        f"certificate {identity.member.expiry}. Ask the coordinator for a new kit "
        "(`tada-server renew`), and pass it to `tada-client join`."
    )


def clock_error(lead: float) -> TadaError:
    side = "ahead of" if lead > 0 else "behind"
    return TadaError(
        f"This machine's clock is {abs(lead):.0f} s {side} the coordinator's. It may be "
        f"{CLOCK_LEAD} s ahead or {CLOCK_LAG} s behind at most. Set both clocks by NTP."
    )


def _clock_lead(response: httpx.Response) -> float:
    """To within a second: the Date header is rounded down, and renewed once a second."""
    return time.time() - parsedate_to_datetime(response.headers["date"]).timestamp() - 1


def _proxy(settings: SiteConnection, host: str) -> httpx.URL | None:
    if settings.proxy:
        return httpx.URL(str(settings.proxy))
    named = getproxies().get("https")
    if not named or proxy_bypass(host):
        return None
    try:
        return _proxy(SiteConnection(proxy=named if "://" in named else f"http://{named}"), host)
    except ValueError:
        raise TadaError("HTTPS_PROXY must have the form http://HOST:PORT.") from None
