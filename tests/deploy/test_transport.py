"""Messages over the real port, with the test in the place of the ServerApp."""

import hashlib
import io
import zipfile
from dataclasses import replace
from datetime import timedelta

import httpx
import numpy as np
import pytest
from deploy.federation import Federation, wait_until
from deploy.fleet import fleet_client
from flwr.app import Array, ArrayRecord, ConfigRecord, Message, RecordDict
from flwr.common.serde import message_from_proto, message_to_proto
from flwr.proto.fab_pb2 import GetFabRequest
from flwr.proto.fleet_pb2 import ActivateNodeRequest, PullMessagesRequest, PushMessagesRequest
from flwr.proto.message_pb2 import ObjectTree, PullObjectRequest, PushObjectRequest
from flwr.proto.node_pb2 import Node
from flwr.supercore.corestate import in_memory_corestate
from flwr.supercore.date import now
from flwr.supercore.fab import Fab
from flwr.supercore.inflatable.inflatable_object import get_all_nested_objects, get_object_tree

from tada.data.synthetic import write_folder
from tada.federation import messages as m
from tada.federation.connection import CoordinatorConnection, SiteConnection
from tada.federation.privacy.settings import Privacy
from tada.federation.trust import Authority, Registry
from tada.federation.trust.identity import mutual_tls
from tada.federation.trust.keys import public_bytes
from tada.federation.wire import RECORD, decode, encode
from tada.recipe import Recipe
from tada.runtime.errors import TadaError
from tada_client.transport.link import Link
from tada_server.transport.gateway import Gateway
from tada_server.transport.listener import bind, listen
from tada_server.transport.superlink import FLEET_ROUTES, SuperLink

RUN = "0" * 64


@pytest.fixture(scope="module")
def federation(tmp_path_factory):
    root = tmp_path_factory.mktemp("transport")
    write_folder(root / "data", {"fat": 2}, size=32)
    with Federation(root) as federation:
        for name in ("a", "b"):
            federation.add_site(name, root / "data")
        yield federation


@pytest.fixture(scope="module")
def grid(federation):
    registry = Registry(federation.folder)
    grid = SuperLink(registry)
    gateway = Gateway(grid, registry, max_reply_mb=1, on_presence=lambda online: None)
    port = bind(CoordinatorConnection(port=federation.port))
    loop = listen(port, mutual_tls(federation.folder, server=True), gateway)
    grid.on_message = lambda: loop.call_soon_threadsafe(gateway.announce)
    return grid


class StepwiseSite:
    def __init__(self, folder):
        self.link = Link(folder, SiteConnection())
        self.fleet = fleet_client(self.link, self.link.identity)
        key = public_bytes(self.link.identity.member.key)
        self.id = self.fleet.ActivateNode(
            ActivateNodeRequest(public_key=key, heartbeat_interval=30)
        ).node_id
        self.node = Node(node_id=self.id)

    def pull(self):
        answer = self.link.attempt(
            lambda: self.fleet.PullMessages(PullMessagesRequest(node=self.node))
        )
        return message_from_proto(answer.messages_list[0])

    def push(self, message, objects=None, tree=None):
        tree = tree or get_object_tree(message)
        envelope = message_to_proto(message)
        envelope.content.Clear()
        envelope.metadata.message_id = tree.object_id
        request = PushMessagesRequest(
            node=self.node, messages_list=[envelope], message_object_trees=[tree]
        )
        answer = self.fleet.PushMessages(request)
        if objects is None:
            objects = {key: part.deflate() for key, part in get_all_nested_objects(message).items()}
        for key in objects.keys() & answer.objects_to_push:
            self.fleet.PushObject(
                PushObjectRequest(
                    node=self.node,
                    run_id=message.metadata.run_id,
                    session_id=answer.session_id,
                    object_id=key,
                    object_content=objects[key],
                )
            )


@pytest.fixture
def a(federation, grid):
    return StepwiseSite(federation.root / "a")


def text(value):
    return RecordDict({"text": ConfigRecord({"text": value})})


def send(grid, node_id, content):
    (message_id,) = grid.push_messages([Message(content, node_id, "query")])
    return message_id


def test_a_message_is_offered_again_until_its_reply_is_whole(grid, a):
    sent = send(grid, a.id, text("question"))
    a.push(Message(text("cut short"), reply_to=a.pull()), objects={})
    assert not grid.pull_messages([sent])
    a.push(Message(text("answer"), reply_to=a.pull()))
    (reply,) = grid.pull_messages([sent])
    assert reply.content["text"]["text"] == "answer"


def test_an_upload_may_pause_for_longer_than_flowers_session(grid, a, monkeypatch):
    sent, push_object = send(grid, a.id, text("question")), a.fleet.PushObject

    def after_an_hour(request):
        monkeypatch.setattr(in_memory_corestate, "now", lambda: now() + timedelta(hours=1))
        return push_object(request)

    a.fleet.PushObject = after_an_hour
    a.push(Message(text("answer"), reply_to=a.pull()))
    (reply,) = grid.pull_messages([sent])
    assert reply.content["text"]["text"] == "answer"


def test_a_new_message_replaces_the_old_and_nothing_piles_up(grid, a):
    for number in range(20):
        send(grid, a.id, text(f"old {number}"))
        old, new = a.pull(), send(grid, a.id, text(f"new {number}"))
        with pytest.raises(httpx.HTTPStatusError, match="409"):
            a.push(Message(text("late"), reply_to=old))
        a.push(Message(text(f"answer {number}"), reply_to=a.pull()))
        assert len(grid.pull_messages([new])) == 1
    state = grid.state
    assert len(state.object_store) == state.num_message_ins() == state.num_message_res() == 0


def test_a_site_cannot_read_answer_or_write_anothers_messages(federation, grid, a):
    b = StepwiseSite(federation.root / "b")
    send(grid, a.id, text("for a"))
    sent = send(grid, b.id, text("for b"))
    for_b = b.pull()

    def read(site):
        request = PullObjectRequest(node=site.node, run_id=grid.run.run_id, object_id=sent)
        return site.fleet.PullObject(request)

    assert read(b).object_available
    for attempt in [
        lambda: read(a),
        lambda: a.push(Message(text("as b"), reply_to=for_b)),
        lambda: a.push(Message(text("as the coordinator"), b.id, "query")),
    ]:
        with pytest.raises(httpx.HTTPStatusError, match="409"):
            attempt()
    assert not grid.pull_messages([sent])


def test_a_part_is_served_only_under_the_nodes_own_id_and_signature(federation, grid, a):
    b = StepwiseSite(federation.root / "b")
    sent = send(grid, a.id, text("for a"))
    request = PullObjectRequest(node=a.node, run_id=grid.run.run_id, object_id=sent)
    assert a.fleet.PullObject(request).object_available
    with pytest.raises(httpx.HTTPStatusError, match="401"):
        a.fleet.PullObject(PullObjectRequest(node=b.node, run_id=request.run_id, object_id=sent))
    forged = replace(a.link.identity, key=b.link.identity.key)
    with pytest.raises(httpx.HTTPStatusError, match="401"):
        fleet_client(a.link, forged).PullObject(request)


def test_an_oversized_reply_becomes_an_error_however_it_is_split(grid, a):
    sent = send(grid, a.id, text("question"))
    parts = ArrayRecord([np.full(300_000, value, np.uint8) for value in range(4)])
    with pytest.raises(httpx.HTTPStatusError, match="413"):
        a.push(Message(RecordDict({"parts": parts}), reply_to=a.pull()))
    (reply,) = grid.pull_messages([sent])
    assert "limit of 1 MB" in reply.error.reason


def test_a_reply_that_is_no_message_becomes_an_error(grid, a):
    sent, content = send(grid, a.id, text("question")), b"Message  3\0abc"
    digest = hashlib.sha256(content).hexdigest()
    a.push(Message(text(""), reply_to=a.pull()), {digest: content}, ObjectTree(object_id=digest))
    (reply,) = grid.pull_messages([sent])
    assert "malformed" in reply.error.reason


def test_of_two_copies_of_a_site_only_the_newer_is_served(federation, grid, a):
    newer = StepwiseSite(federation.root / "a")
    sent = send(grid, a.id, text("question"))
    with pytest.raises(TadaError, match="another copy"):
        a.pull()
    assert newer.pull().metadata.message_id == sent


def test_a_site_is_offline_as_soon_as_its_connection_closes(federation, grid):
    site = StepwiseSite(federation.add_site("brief", federation.root / "data"))
    assert site.id in [node.node_id for node in grid.get_nodes()]
    site.link.http.close()
    wait_until(lambda: site.id not in [node.node_id for node in grid.get_nodes()])
    assert grid.state.get_node_info(node_ids=[site.id])[0].last_deactivated_at


def real_site(federation, grid, name, *settings):
    """Start ``tada-client`` for a new site. Returns it, and a function that asks it something."""
    federation.add_site(name, federation.root / "data", *settings)
    command = federation.start_site(name)
    wait_until(lambda: name in [node.name for node in grid.get_nodes()], command.output)
    (node,) = (node for node in grid.get_nodes() if node.name == name)

    def ask(request):
        data = encode(request)
        record = ArrayRecord({RECORD: Array("uint8", (len(data),), "bytes", data)})
        message = Message(RecordDict({RECORD: record}), node.node_id, "query")
        sent, replies = grid.push_messages([message]), []
        wait_until(lambda: replies.extend(grid.pull_messages(sent)) or replies or command.ended())
        return replies and decode(replies[0].content[RECORD][RECORD].data, m.Reply, name)

    return command, ask


def plan_for(federation, package):
    digest = hashlib.sha256(package).hexdigest()
    return m.Plan(
        run=RUN,
        recipe=Recipe(),
        privacy=Privacy(),
        roster=tuple(Registry(federation.folder).roster().pems()),
        package=digest,
        signature=Authority.load(federation.folder).sign("package", digest.encode()),
    )


def package_file(content):
    return m.PackageFile(run=RUN, arrays={"file": np.frombuffer(content, np.uint8)})


def test_code_in_an_app_bundle_is_not_run_and_a_tampered_package_not_kept(
    federation, grid, monkeypatch, tmp_path
):
    marker, content = tmp_path / "ran", io.BytesIO()
    with zipfile.ZipFile(content, "w") as bundle:
        bundle.writestr("shipped.py", f"open({str(marker)!r}, 'w')")
        bundle.writestr(
            "pyproject.toml",
            'project = {name = "shipped", version = "1.0.0"}\n[tool.flwr.app]\npublisher = "x"\n'
            'components = {serverapp = "shipped:app", clientapp = "shipped:app"}\n',
        )
    fab_hash = grid.state.store_fab(Fab("", content.getvalue(), {}))
    monkeypatch.setattr(grid.state.run_ids[grid.run.run_id].run, "fab_hash", fab_hash)
    monkeypatch.setitem(FLEET_ROUTES, "/v1/fleet/get-fab", "get-fab")
    stock = StepwiseSite(federation.root / "a")
    request = GetFabRequest(node=stock.node, hash_str=fab_hash, run_id=grid.run.run_id)
    assert stock.fleet.GetFab(request).fab.content == content.getvalue()

    home = tmp_path / "flower"
    monkeypatch.setenv("FLWR_HOME", str(home))
    site, ask = real_site(federation, grid, "wary")
    assert ask(plan_for(federation, b"the signed package")) == m.Done()
    assert ask(package_file(b"the signed packagE")) == m.Failed(cause="package")
    assert "not the one that the federation's authority signed" in site.ends_with(1)
    assert not marker.exists()
    assert not list(home.rglob("*.py")) + list(federation.root.glob("wary/packages/*"))


def test_an_upload_that_is_no_longer_awaited_is_no_error(federation, grid, monkeypatch):
    site, ask = real_site(federation, grid, "overtaken")
    count_upload, unwanted = grid.count_upload, [None]
    monkeypatch.setattr(
        grid, "count_upload", lambda *part: unwanted.pop() if unwanted else count_upload(*part)
    )
    assert ask(plan_for(federation, b"package")) == m.Done()
    assert not unwanted and "ERROR" not in site.output()


def test_a_site_refuses_a_message_beyond_its_limit(federation, grid):
    site, ask = real_site(federation, grid, "modest", "connection.max_message_mb=1")
    assert not ask(package_file(bytes(1_100_000)))
    assert "larger than 1 MB" in site.ends_with(1)


def test_a_disk_without_room_is_a_clear_error_whose_text_stays_at_the_site(federation, grid):
    site, ask = real_site(federation, grid, "cramped")
    package = bytes(200_000)
    assert ask(plan_for(federation, package)) == m.Done()
    site.limit_file_size(100_000)
    assert ask(package_file(package)) == m.Failed(cause="error")
    assert "Make room on the disk" in site.ends_with(1)
    assert not list((federation.root / "cramped/packages").iterdir())
