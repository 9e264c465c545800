"""Flower's SuperNode, hosted in this process, with the installed ClientApp as its only worker.

This is the site's only use of Flower's internal modules. A stock SuperNode listens on a port and
starts, for each message, a process that runs the app bundle which the coordinator sent. This one
opens no port, never asks for a bundle, and calls one warm ClientApp where it would wait for that
process.
"""

import io
import logging
import zipfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from http import HTTPStatus
from typing import Any, cast

import httpx
from flwr.app import Context, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.proto.fab_pb2 import Fab, GetFabResponse
from flwr.proto.fleet_pb2 import DeactivateNodeResponse
from flwr.proto.heartbeat_pb2 import SendNodeHeartbeatResponse
from flwr.proto.message_pb2 import ConfirmMessageReceivedResponse
from flwr.supercore.inflatable.inflatable_object import iterate_object_tree
from flwr.supercore.inflatable.inflatable_utils import inflate_object_from_contents
from flwr.supercore.object_store import ObjectStoreFactory
from flwr.supercore.run import RunNotRunningException
from flwr.supernode import fleet_http_connection, start_client_internal
from flwr.supernode.fleet_http_client import FleetHttpClient
from flwr.supernode.nodestate import InMemoryNodeState, NodeStateFactory

from tada.runtime.errors import TadaError
from tada_client.transport.link import Link, Rejoin, RunComplete

_log = logging.getLogger(__name__)


class _Leave(BaseException):
    """Carries its cause out of the SuperNode, which swallows ordinary exceptions."""


def run_supernode(link: Link, app: ClientApp, *, is_done: Callable[[], bool]) -> None:
    """Answer the coordinator until it says that the run is complete, or until ``is_done``.

    Args:
        is_done: Asked after each reply, and while the coordinator does not answer. What it
            raises ends the run at this site.
    """
    # Flower has no setting for a client certificate, and would turn SIGTERM into status 0.
    fleet = _Fleet(link, is_done)
    vars(fleet_http_connection)["FleetHttpClient"] = fleet
    vars(start_client_internal)["register_signal_handlers"] = lambda **_: None
    while True:
        factory = NodeStateFactory(ObjectStoreFactory())
        factory.state_instance = _Worker(factory.objectstore_factory, app)
        try:
            with suppress(SystemExit):
                start_client_internal.start_client_internal(
                    state_factory=factory,
                    server_address=link.address,
                    node_config={},
                    insecure=False,
                    authentication_keys=(link.identity.key, link.identity.member.key),
                    isolation="process",
                )
        except _Leave as leave:
            if isinstance(leave.__cause__, RunComplete):
                return
            if not isinstance(leave.__cause__, Rejoin):
                raise cast(Exception, leave.__cause__) from None
            _log.info("The coordinator has restarted. Joining again.")
        else:
            raise TadaError("Flower's SuperNode stopped, for the reason logged above.")


class _Worker(InMemoryNodeState):
    """The node's state, which works out a reply at the moment that the node looks for one."""

    def __init__(self, objects: ObjectStoreFactory, app: ClientApp) -> None:
        super().__init__(objects.store())
        self._app = app

    def get_messages_legacy(self, **filters: Any) -> Sequence[Message]:
        for envelope in super().get_messages_legacy(is_reply=False):
            try:
                self._answer(envelope.metadata.message_id)
            except Exception as error:
                raise _Leave from error
        self.task_store.clear()
        return super().get_messages_legacy(**filters)

    def _answer(self, message_id: str) -> None:
        message = self._take(message_id)
        context = Context(message.metadata.run_id, self.get_node_id(), {}, RecordDict(), {})
        reply = self._app(message, context)
        start_client_internal._insert_message(reply, self, self.object_store)

    def _take(self, message_id: str) -> Message:
        store = self.object_store
        parts = iterate_object_tree(store.get_object_tree(message_id))
        contents = {part.object_id: store.get(part.object_id) or b"" for part in parts}
        store.delete(message_id)
        message = cast(Message, inflate_object_from_contents(message_id, contents))
        message.metadata.__dict__["_message_id"] = message_id
        return message

    def get_message_processing_duration(self, message_id: str) -> float:
        """Flower sends this with the reply. It would tell how many images the site has."""
        return 0.0


class _Fleet(FleetHttpClient):
    """Flower's client of the fleet routes, over the site's own link."""

    def __init__(self, link: Link, is_done: Callable[[], bool]) -> None:
        self._base_url, self._client, self._retry_invoker = "", link.http, None
        self._link, self._is_done = link, is_done
        self._received = 0

    def from_server_address(self, *_: Any, interceptors: Sequence[Any]) -> "_Fleet":  # type: ignore[override]
        self._interceptors = tuple(interceptors)
        return self

    def close(self) -> None:
        """The link outlives a restart of the coordinator."""

    def _unary_unary(self, **request: Any) -> Any:
        send = partial(super()._unary_unary, **request)
        if request["path"].endswith("heartbeat"):
            # Once is enough. What is wrong shows in the main thread, at its next request.
            with suppress(TadaError, Rejoin, httpx.HTTPError):
                self._link.attempt(send)
            return SendNodeHeartbeatResponse(success=True)
        try:
            return self._link.persist(send, between_tries=self._leave_if_done)
        except (TadaError, Rejoin, RunComplete) as error:
            raise _Leave from error

    def _leave_if_done(self) -> None:
        try:
            if self._is_done():
                raise RunComplete
        except Exception as error:
            raise _Leave from error

    def PullMessages(self, request: Any) -> Any:
        """Wait for a message, because the node sleeps for three seconds when it gets none."""
        self._leave_if_done()
        self._received = 0
        while not (response := super().PullMessages(request)).messages_list:
            pass
        return response

    def PullObject(self, request: Any) -> Any:
        response = super().PullObject(request)
        self._received += len(response.object_content)
        limit = self._link.settings.max_message_mb
        if self._received > limit * 1_000_000:
            raise _Leave from TadaError(
                f"A message from the coordinator is larger than {limit} MB. If the model is that "
                "large, raise `connection.max_message_mb` in config.yaml."
            )
        return response

    def PushObject(self, request: Any) -> Any:
        """Give up quietly on a reply that is no longer awaited.

        Equal parts are stored once, so another site's upload can complete this one's reply.
        """
        try:
            return super().PushObject(request)
        except httpx.HTTPStatusError as error:
            if error.response.status_code == HTTPStatus.CONFLICT:
                raise RunNotRunningException from None
            raise

    def GetFab(self, request: Any) -> GetFabResponse:
        """A bundle without code, made here. The node reads it only for its run config."""
        content = io.BytesIO()
        with zipfile.ZipFile(content, "w") as bundle:
            bundle.writestr("pyproject.toml", _EMPTY_APP)
        return GetFabResponse(fab=Fab(content=content.getvalue()))

    def ConfirmMessageReceived(self, request: Any) -> ConfirmMessageReceivedResponse:
        """Not sent: the coordinator keeps a message until it has the reply."""
        return ConfirmMessageReceivedResponse()

    def DeactivateNode(self, request: Any) -> DeactivateNodeResponse:
        """Not sent: the gateway sees the connection close."""
        return DeactivateNodeResponse()


_EMPTY_APP = """
project = { name = "tada", version = "0" }
tool.flwr.app = { publisher = "tada", components = { serverapp = "no:app", clientapp = "no:app" } }
"""
