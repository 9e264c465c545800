"""Decides which requests reach the SuperLink: those of an enrolled site, about its own message."""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus

from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse, Response
from starlette.types import Message, Receive, Scope, Send

from tada.federation.connection import (
    HOLD_SECONDS,
    RELEASE,
    RELEASE_HEADER,
    RUN_HEADER,
    SESSION_HEADER,
    Verdict,
)
from tada.federation.trust import Member, Registry
from tada.runtime.logs import one_line
from tada_server.transport.parts import serve_part
from tada_server.transport.superlink import FLEET_ROUTES, SuperLink

_MAX_REQUEST_BYTES = 4_000_000
"""For everything but the parts of a reply."""

_log = logging.getLogger(__name__)


class _EarlyResponse(Exception):
    """Ends a request at the gateway."""

    def __init__(self, status: int, text: str = "") -> None:
        self.response = PlainTextResponse(text, status) if text else Response(status_code=status)


class Gateway:
    """An ASGI application, whose server puts the caller's certificate in ``state["site"]``."""

    def __init__(
        self,
        superlink: SuperLink,
        registry: Registry,
        *,
        max_reply_mb: int,
        on_presence: Callable[[list[str]], None],
        current_run: Callable[[], str] = str,
    ) -> None:
        self._superlink = superlink
        self._registry = registry
        self._max_reply_mb = max_reply_mb
        self._on_presence = on_presence
        self._current_run = current_run
        self._sessions: dict[str, str | None] = {}
        self._connections: Counter[str] = Counter()
        self._online: set[str] = set()
        self._news = asyncio.Event()
        self._complete = False

    def announce(self) -> None:
        """Wake the sites that wait for work."""
        self._news.set()
        self._news.clear()

    def dismiss(self) -> None:
        """From now on, tell each site that asks for work that the run is complete."""
        self._complete = True
        self.announce()

    def connected(self, site: Member) -> None:
        self._connections[site.fingerprint] += 1

    def disconnected(self, site: Member) -> None:
        """A site without a connection is offline at once; Flower would take a minute."""
        self._connections[site.fingerprint] -= 1
        if not self._connections[site.fingerprint] and site.name in self._online:
            self._superlink.mark_offline(self._superlink.node_id(site))
            self._online.remove(site.name)
            self._on_presence(sorted(self._online))
            _log.info("%s has disconnected.", site.name)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        try:
            route, body = await self._screen(request)
        except _EarlyResponse as answer:
            await answer.response(scope, receive, send)
        except ClientDisconnect:
            pass
        else:
            respond = serve_part(self._superlink, route, request, body) or self._superlink.app
            await respond(scope, _replaying(body, receive), send)
            if route.startswith("push"):
                self._superlink.note_upload()

    async def _screen(self, request: Request) -> tuple[str, bytes]:
        """The route and the body of a request that may pass."""
        route = FLEET_ROUTES.get(request.scope["path"])
        if route is None or request.method not in ("POST", "OPTIONS"):
            raise _EarlyResponse(HTTPStatus.NOT_FOUND)
        site: Member = request.state.site
        self._admit(site, request)
        if request.method == "OPTIONS":  # From `check` or an idle site, which must not join.
            answer = _EarlyResponse(HTTPStatus.NO_CONTENT)
            answer.response.headers[RUN_HEADER] = self._current_run()
            raise answer
        if not self._superlink.claims_own_key(site, request.headers):
            raise _refusal(site, "its Flower key is not the key of its certificate.")
        node_id = self._superlink.node_id(site)
        if route == "activate-node":
            self._sessions[site.fingerprint] = request.headers.get(SESSION_HEADER)
        self._check_session(site, request)
        self._mark_online(site, node_id)
        self._check_size(site, node_id, route, request)
        body = await request.body()
        if route == "pull-messages":
            await self._hold(site, node_id, request)
        elif (route == "pull-object" and not self._superlink.may_pull(node_id, body)) or (
            route == "push-messages" and not self._superlink.expect_reply(node_id, body)
        ):
            raise _EarlyResponse(
                HTTPStatus.CONFLICT, "This is not about the site's current message."
            )
        return route, body

    def _admit(self, site: Member, request: Request) -> None:
        enrolled = self._registry.roster().get(site.name)
        if enrolled is None or enrolled.key != site.key:
            revoked = any(other.key == site.key for other in self._registry.revoked())
            raise _refusal(site, "it was revoked." if revoked else "it is not enrolled.")
        if site.expired:
            raise _refusal(site, f"its certificate {site.expiry}. It needs a renewed kit.")
        release = one_line(request.headers.get(RELEASE_HEADER, "(unknown)"))
        if release != RELEASE:
            raise _refusal(
                site,
                f"it runs TADA {release}, and the coordinator runs {RELEASE}. "
                "Install the same release on both.",
            )

    def _check_session(self, site: Member, request: Request) -> None:
        if site.fingerprint not in self._sessions:
            raise _EarlyResponse(Verdict.REJOIN)
        if self._sessions[site.fingerprint] != request.headers.get(SESSION_HEADER):
            raise _refusal(site, "another copy of this site has connected since. Run only one.")

    def _mark_online(self, site: Member, node_id: int) -> None:
        self._superlink.mark_online(node_id)
        if site.name not in self._online:
            self._online.add(site.name)
            self._on_presence(sorted(self._online))
            _log.info("%s has connected.", site.name)

    def _check_size(self, site: Member, node_id: int, route: str, request: Request) -> None:
        """Refuse by the declared length, before any of the body is held in memory."""
        if "content-length" not in request.headers or "transfer-encoding" in request.headers:
            raise _EarlyResponse(HTTPStatus.LENGTH_REQUIRED)
        size, limit = int(request.headers["content-length"]), _MAX_REQUEST_BYTES
        if route == "push-object":
            total = self._superlink.count_upload(node_id, size)
            if total is None:
                raise _EarlyResponse(HTTPStatus.CONFLICT, "No reply is expected from this site.")
            size, limit = total, self._max_reply_mb * 1_000_000
        if size > limit:
            reason = f"the reply is larger than the coordinator's limit of {limit // 10**6} MB"
            self._superlink.refuse_reply(node_id, reason)
            _log.warning("Refused a reply from %s: %s.", site.name, reason)
            raise _EarlyResponse(Verdict.TOO_LARGE, reason)

    async def _hold(self, site: Member, node_id: int, request: Request) -> None:
        """Keep a request for work until there is some, so that the site need not poll."""
        with suppress(TimeoutError):
            async with asyncio.timeout(HOLD_SECONDS):
                while not self._complete and not self._superlink.offer(node_id):
                    await self._news.wait()
                    if await request.is_disconnected():
                        raise ClientDisconnect
                    self._admit(site, request)
                    self._check_session(site, request)
        if self._complete:
            raise _EarlyResponse(Verdict.COMPLETE)


def _refusal(site: Member, reason: str) -> _EarlyResponse:
    """Both sides get the same words."""
    _log.warning("Refused %s: %s", site.name, reason)
    return _EarlyResponse(Verdict.REFUSED, reason)


def _replaying(body: bytes, receive: Receive) -> Receive:
    """``receive`` as it was before ``body`` was read from it."""
    unread = [{"type": "http.request", "body": body}]

    async def replay() -> Message:
        return unread.pop() if unread else await receive()

    return replay
