"""Flower's grid in one process. Every message is serialised, so the two sides share no object.

This is the simulator's only use of Flower's internal modules.
"""

import itertools
from collections.abc import Callable, Iterable, Mapping

from flwr.app import Context, Message, RecordDict
from flwr.common.serde import message_from_proto, message_to_proto
from flwr.proto.message_pb2 import Message as ProtoMessage
from flwr.proto.node_pb2 import NodeInfo
from flwr.serverapp import Grid, ServerApp
from flwr.supercore.run import Run
from flwr.supercore.task_identity import TaskIdentity

Node = Callable[[Message, Context], Message]
"""A ClientApp, or a function around one."""

_RUN = _TASK = _COORDINATOR = 1


class LocalGrid(Grid):
    """Calls the node of each site in turn."""

    def __init__(self, nodes: Mapping[str, Node]) -> None:
        self._names = dict(enumerate(nodes, start=_COORDINATOR + 1))
        self._nodes = nodes
        self._ids = map(str, itertools.count())
        self._replies: dict[str, Message] = {}
        self._run = Run.create_empty(_RUN)

    def serve(self, app: ServerApp) -> None:
        """Run the coordinator's app over this grid."""
        TaskIdentity.run_id, TaskIdentity.task_id, TaskIdentity.node_id = _RUN, _TASK, _COORDINATOR
        app(self, _context(_COORDINATOR))

    def get_nodes(self) -> Iterable[NodeInfo]:
        return [NodeInfo(node_id=node, name=name) for node, name in self._names.items()]

    def get_node_ids(self) -> Iterable[int]:
        return [node.node_id for node in self.get_nodes()]

    def push_messages(self, messages: Iterable[Message]) -> Iterable[str]:
        ids = []
        for message, message_id in zip(messages, self._ids, strict=False):
            node = message.metadata.dst_node_id
            reply = self._nodes[self._names[node]](_carry(message, message_id), _context(node))
            self._replies[message_id] = _carry(reply, f"reply to {message_id}")
            ids.append(message_id)
        return ids

    def pull_messages(self, message_ids: Iterable[str]) -> Iterable[Message]:
        return [self._replies.pop(key) for key in message_ids if key in self._replies]

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> Iterable[Message]:
        return self.pull_messages(self.push_messages(messages))

    def create_message(
        self,
        content: RecordDict,
        message_type: str,
        dst_node_id: int,
        group_id: str,
        ttl: float | None = None,
    ) -> Message:
        return Message(content, dst_node_id, message_type, ttl=ttl, group_id=group_id)

    def set_run(self, run: Run) -> None:
        self._run = run

    @property
    def run(self) -> Run:
        return self._run


def _carry(message: Message, message_id: str) -> Message:
    proto = message_to_proto(message)
    proto.metadata.message_id = message_id
    return message_from_proto(ProtoMessage.FromString(proto.SerializeToString()))


def _context(node: int) -> Context:
    return Context(_RUN, node, node_config={}, state=RecordDict(), run_config={})
