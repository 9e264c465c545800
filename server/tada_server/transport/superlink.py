"""Flower's SuperLink, hosted in this process, and the Grid that the ServerApp has onto it.

This and ``parts`` are the coordinator's only uses of Flower's internal modules. Hosted here, the
SuperLink needs no port of its own: nothing reaches it except through the gateway, and it starts no
processes. Its state is in memory, because a restart goes on from the ServerApp's checkpoint.
"""

import re
import threading
import time
from base64 import b64encode
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import cast

from flwr.app import Context, Error, Message, RecordDict
from flwr.app.message import remove_content_from_message
from flwr.common.constant import (
    HEARTBEAT_DEFAULT_INTERVAL,
    NOOP_ACCOUNT_NAME,
    NOOP_FLWR_AID,
    SUPERLINK_NODE_ID,
    ErrorCode,
)
from flwr.proto.fleet_pb2 import PushMessagesRequest
from flwr.proto.message_pb2 import PullObjectRequest
from flwr.proto.node_pb2 import NodeInfo
from flwr.server.superlink.linkstate import InMemoryLinkState
from flwr.serverapp import ServerApp
from flwr.supercore.constant import FLEET_HTTP_PUBLIC_KEY_HEADER, NOOP_FEDERATION_ID, TaskType
from flwr.supercore.corestate import in_memory_corestate
from flwr.supercore.inflatable.inflatable_object import (
    get_all_nested_objects,
    get_object_tree,
    iterate_object_tree,
    no_object_id_recompute,
)
from flwr.supercore.inflatable.inflatable_utils import inflate_object_from_contents
from flwr.supercore.task_identity import TaskIdentity
from flwr.superlink.grid import InMemoryGrid
from flwr.superlink.main import create_app
from flwr.superlink.routers.fleet.router import router as fleet_router
from google.protobuf.message import DecodeError

from tada.federation.trust import Member, Registry
from tada.federation.trust.keys import public_bytes

FLEET_ROUTES = {
    f"/v1/fleet/{route}": route
    for route in (
        "activate-node",
        "send-node-heartbeat",
        "get-run",
        "pull-messages",
        "pull-object",
        "push-messages",
        "push-object",
    )
}
"""What a site may call. It has no need to register, to fetch an app bundle or to delete."""

_YEAR = 365 * 24 * 3600


@dataclass
class _Exchange:
    """A message to a site, and as much of the reply as has come."""

    message: Message
    objects: set[str]
    reply_objects: list[str] = field(default_factory=list)
    """In post-order: the reply itself is the last."""
    reply_bytes: int = 0
    refusal: str | None = None


class SuperLink(InMemoryGrid):
    """A site has one message at a time, which is offered until its reply has wholly arrived.

    The Grid's methods run in the ServerApp's thread, the others in the gateway's.
    """

    state: InMemoryLinkState

    def __init__(self, registry: Registry) -> None:
        self.app = create_app()
        self.app.state.enable_supernode_auth = True
        # Only the fleet routes stay, without the layers that the others put on every request.
        self.app.router.routes.clear()
        self.app.include_router(fleet_router)
        self.app.user_middleware = [
            layer
            for layer in self.app.user_middleware
            if not re.match("Control|FleetEventLog", cast(type, layer.cls).__name__)
        ]
        super().__init__(self.app.state.linkstate_factory, pull_interval=0)
        # Flower would refuse a site that it still holds to be online, as it does after a kill.
        vars(self.state)["activate_node"] = self.state.acknowledge_node_heartbeat
        # Flower would drop an upload that pauses for 180 s. The ServerApp keeps the deadlines.
        vars(in_memory_corestate)["OBJECT_PUSH_SESSION_TTL_SECONDS"] = _YEAR
        self.on_message: Callable[[], object] = lambda: None
        self._registry = registry
        self._store = self.state.object_store
        self._exchanges: dict[int, _Exchange] = {}
        self._changed = threading.Condition()
        self._start_run()

    def _start_run(self) -> None:
        run_id = self.state.create_run(
            None, None, None, {}, NOOP_FEDERATION_ID, None, NOOP_FLWR_AID, TaskType.SERVER_APP
        )
        self.set_run(self.state.get_run_info(run_ids=[run_id])[0])
        task_id = cast(int, self.run.primary_task_id)
        self.state.claim_task(task_id)
        self.state.activate_task(task_id)
        # The ServerApp lives as long as the SuperLink, so its task has no token that could lapse.
        self.state.task_token_store.clear()
        TaskIdentity.run_id, TaskIdentity.task_id = run_id, task_id
        TaskIdentity.node_id = SUPERLINK_NODE_ID

    def run_app(self, app: ServerApp) -> None:
        app(self, Context(self.run.run_id, SUPERLINK_NODE_ID, {}, RecordDict(), {}))

    def get_nodes(self) -> Iterable[NodeInfo]:
        enrolled = {public_bytes(site.key) for site in self._registry.roster().values()}
        return [node for node in super().get_nodes() if node.public_key in enrolled]

    def push_messages(self, messages: Iterable[Message]) -> Iterable[str]:
        messages = list(messages)
        for message in messages:
            message.metadata.ttl = _YEAR  # Deadlines are for the ServerApp to keep.
        with no_object_id_recompute():
            return [self._post(message) for message in messages]

    def _post(self, message: Message) -> str:
        message.metadata.__dict__["_message_id"] = message.object_id
        objects, tree = get_all_nested_objects(message), get_object_tree(message)
        with self._changed:
            node_id = message.metadata.dst_node_id
            self._discard(node_id)
            for object_id in self._store.preregister(self.run.run_id, tree):
                self._store.put(object_id, objects[object_id].deflate())
            self._exchanges[node_id] = _Exchange(remove_content_from_message(message), set(objects))
        self.on_message()
        return message.metadata.message_id

    def pull_messages(self, message_ids: Iterable[str]) -> Iterable[Message]:
        """The replies that are complete, after waiting a moment if there is none."""
        wanted = set(message_ids)

        def answered() -> list[int]:
            return [
                node_id
                for node_id, exchange in self._exchanges.items()
                if exchange.message.metadata.message_id in wanted and self._is_answered(exchange)
            ]

        with self._changed:
            return [self._collect(node) for node in self._changed.wait_for(answered, timeout=0.2)]

    def _is_answered(self, exchange: _Exchange) -> bool:
        parts = exchange.reply_objects
        return bool(exchange.refusal or (parts and all(map(self._store.get, parts))))

    def _collect(self, node_id: int) -> Message:
        """The reply, under metadata that the site had no hand in."""
        exchange = self._exchanges[node_id]
        parts = exchange.reply_objects
        contents = {part: self._store.get(part) or b"" for part in parts}
        self._discard(node_id)
        if not exchange.refusal:
            try:
                sent = cast(Message, inflate_object_from_contents(parts[-1], contents))
                if sent.has_error():
                    return Message(sent.error, reply_to=exchange.message)
                return Message(sent.content, reply_to=exchange.message)
            except Exception:  # Whatever a site sends, it must not end the run.
                exchange.refusal = "the reply is malformed"
        return Message(Error(ErrorCode.UNKNOWN, exchange.refusal), reply_to=exchange.message)

    def _discard(self, node_id: int) -> None:
        if exchange := self._exchanges.pop(node_id, None):
            self._reset(exchange)
            self._store.delete(exchange.message.metadata.message_id)

    def _reset(self, exchange: _Exchange) -> None:
        self.state.delete_messages({exchange.message.metadata.message_id})
        self._forget_reply(exchange)
        exchange.message.metadata.delivered_at = ""

    def _forget_reply(self, exchange: _Exchange) -> None:
        if exchange.reply_objects:
            self._store.delete(exchange.reply_objects[-1])
        exchange.reply_objects, exchange.reply_bytes = [], 0

    def node_id(self, site: Member) -> int:
        """The Flower node whose key is that of ``site``'s certificate."""
        key = public_bytes(site.key)
        return self.state.get_node_id_by_public_key(key) or self.state.create_node(
            NOOP_FLWR_AID, NOOP_ACCOUNT_NAME, key, HEARTBEAT_DEFAULT_INTERVAL, name=site.name
        )

    def claims_own_key(self, site: Member, headers: Mapping[str, str]) -> bool:
        """Whether a request names its certificate's key. Flower checks the rest of the tie."""
        key = b64encode(public_bytes(site.key)).decode()
        return headers.get(FLEET_HTTP_PUBLIC_KEY_HEADER) == key

    def mark_online(self, node_id: int) -> None:
        self.state.acknowledge_node_heartbeat(node_id, HEARTBEAT_DEFAULT_INTERVAL)

    def mark_offline(self, node_id: int) -> None:
        self.state.deactivate_node(node_id)

    def offer(self, node_id: int) -> bool:
        """Queue the unanswered message, if any, for a node that asks for work.

        A node asks only when it is idle, so whatever it had been given before is lost.
        """
        with self._changed:
            exchange = self._exchanges.get(node_id)
            if exchange is None or self._is_answered(exchange):
                return False
            self._reset(exchange)
            return self.state.store_message_ins(exchange.message) is not None

    def may_pull(self, node_id: int, body: bytes) -> bool:
        """Whether a ``pull-object`` request is for a part of the node's own message."""
        exchange = self._exchanges.get(node_id)
        try:
            object_id = PullObjectRequest.FromString(body).object_id
        except DecodeError:
            return False
        return exchange is not None and object_id in exchange.objects

    def expect_reply(self, node_id: int, body: bytes) -> bool:
        """Note a ``push-messages`` request, if it answers the node's own message.

        Flower alone would also store an instruction that one node addresses to another.
        """
        try:
            request = PushMessagesRequest.FromString(body)
            (reply,), (tree,) = request.messages_list, request.message_object_trees
        except (DecodeError, ValueError):
            return False
        with self._changed:
            exchange = self._exchanges.get(node_id)
            if (
                exchange is None
                or reply.metadata.reply_to_message_id != exchange.message.metadata.message_id
                or reply.metadata.message_id != tree.object_id
                or reply.metadata.src_node_id != node_id
            ):
                return False
            self._forget_reply(exchange)
            exchange.reply_objects = [part.object_id for part in iterate_object_tree(tree)]
            return True

    def count_upload(self, node_id: int, size: int) -> int | None:
        """The size of the node's reply with ``size`` more bytes; None if none is expected."""
        with self._changed:
            exchange = self._exchanges.get(node_id)
            if exchange is None or not exchange.reply_objects:
                return None
            exchange.reply_bytes += size
            return exchange.reply_bytes

    def refuse_reply(self, node_id: int, reason: str) -> None:
        """Give the ServerApp an error in place of the node's reply."""
        with self._changed:
            if exchange := self._exchanges.get(node_id):
                exchange.refusal = reason
                self._forget_reply(exchange)
                self._changed.notify_all()

    def note_upload(self) -> None:
        with self._changed:
            self._changed.notify_all()

    def wait_until_sites_left(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while self.get_nodes() and time.monotonic() < deadline:
            time.sleep(0.05)
