"""Flower's grid for simulated sites. Every message is serialised, so the two sides share no object.

This and ``ray_grid`` are the simulator's only uses of Flower's internal modules.
"""

import itertools
from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence

from flwr.app import Context, Message, RecordDict
from flwr.common.serde import message_from_proto, message_to_proto
from flwr.proto.message_pb2 import Message as ProtoMessage
from flwr.proto.node_pb2 import NodeInfo
from flwr.serverapp import Grid, ServerApp
from flwr.supercore.run import Run
from flwr.supercore.task_identity import TaskIdentity

Node = Callable[[Message, Context], Message]
"""A ClientApp, or a function around one."""

Delivery = tuple[str, Message, Context]
"""A site's name, and what its node is called with."""

_RUN = _TASK = _COORDINATOR = 1


class SimulatedGrid(Grid):
    """Sites that are always online. A push returns once all have answered, so none is ever late."""

    def __init__(self, names: Iterable[str]) -> None:
        self._names = dict(enumerate(names, start=_COORDINATOR + 1))
        self._ids = map(str, itertools.count())
        self._replies: dict[str, Message] = {}
        self._run = Run.create_empty(_RUN)

    @abstractmethod
    def _deliver(self, deliveries: Iterable[Delivery]) -> Sequence[Message]:
        """The replies, in the same order."""

    def serve(self, app: ServerApp) -> None:
        """Run the coordinator's app over this grid."""
        enter_run()
        app(self, _context(_COORDINATOR))

    def get_nodes(self) -> Iterable[NodeInfo]:
        return [NodeInfo(node_id=node, name=name) for node, name in self._names.items()]

    def get_node_ids(self) -> Iterable[int]:
        return [node.node_id for node in self.get_nodes()]

    def push_messages(self, messages: Iterable[Message]) -> Iterable[str]:
        sent = {next(self._ids): message for message in messages}
        replies = self._deliver(itertools.starmap(self._delivery, sent.items()))
        for message_id, reply in zip(sent, replies, strict=True):
            self._replies[message_id] = _carry(reply, f"reply to {message_id}")
        return list(sent)

    def _delivery(self, message_id: str, message: Message) -> Delivery:
        node = message.metadata.dst_node_id
        return self._names[node], _carry(message, message_id), _context(node)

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


class LocalGrid(SimulatedGrid):
    """Calls the node of each site in turn, in this process."""

    def __init__(self, nodes: Mapping[str, Node]) -> None:
        super().__init__(nodes)
        self._nodes = nodes

    def _deliver(self, deliveries: Iterable[Delivery]) -> Sequence[Message]:
        return [self._nodes[name](message, context) for name, message, context in deliveries]


def enter_run() -> None:
    """Flower lets a process make messages only once it belongs to a run."""
    TaskIdentity.run_id, TaskIdentity.task_id, TaskIdentity.node_id = _RUN, _TASK, _COORDINATOR


def _carry(message: Message, message_id: str) -> Message:
    proto = message_to_proto(message)
    proto.metadata.message_id = message_id
    return message_from_proto(ProtoMessage.FromString(proto.SerializeToString()))


def _context(node: int) -> Context:
    return Context(_RUN, node, node_config={}, state=RecordDict(), run_config={})
