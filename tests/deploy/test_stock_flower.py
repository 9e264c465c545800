"""The app in deploy/flower, as docs/flower.md sets it up. Every process stays on loopback."""

import json
import os
import socket
import sys
import tomllib
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from conftest import TINY
from deploy.federation import BIN, Federation, free_port, has_ended, server, wait_until
from flwr.app import Context, Error, Message, RecordDict
from flwr.supercore.object_ref import load_app

from tada.data.synthetic import NEW_CLASS, write_scenario
from tada.federation.trust import Registry
from tada.federation.trust.identity import AUTHORITY, CERTIFICATE, KEY
from tada.runtime.supervision import is_running
from tada_client.outgoing.ledger import read_ledger
from tada_client.site.folder import Site
from tada_client.transport.stock import SOCKET
from tada_server.rounds.checkpoint import Checkpoint
from tada_server.rounds.status import read_status
from tada_server.transport import stock
from tada_sim.grid import LocalGrid, enter_run

APP = Path(__file__).parents[2] / "deploy" / "flower"
FLOWER = tomllib.loads((APP / "pyproject.toml").read_text())["tool"]["flwr"]["app"]
SITES = ("site-1", "site-3")
"""The first has labels of the new class, and the second none."""


@pytest.fixture(scope="module")
def federation(tmp_path_factory):
    tmp_path = tmp_path_factory.mktemp("stock")
    write_scenario(data := tmp_path / "data", TINY, train=12, test=10, size=32)
    settings = f"model={TINY['model']}", "rounds=1", f"classes=[{NEW_CLASS}]"
    with Federation(tmp_path, *settings, "privacy.min_sites=2") as federation:
        server("prepare", federation.folder, "--data", data / "source.csv")
        for name in SITES:
            federation.add_site(name, data / f"{name}.csv", "privacy.min_sites=2")
        yield federation


def assert_complete(federation):
    saved = Checkpoint.load(federation.folder)
    assert saved.history[1].sites == saved.closed == SITES
    for name in SITES:
        site = Site(federation.config(name))
        vectors = [entry for entry in read_ledger(site.folder) if entry.kind == "vector"]
        assert [entry.round for entry in vectors] == [1, None]  # Then the final scores.
        assert all("masked" in entry.description.lower() for entry in vectors)
        assert NEW_CLASS in (site.folder / "predictions.csv").read_text()
        wait_until(lambda folder=site.folder: not is_running(folder))


def node(config, node_id=None):
    """The bundle's ClientApp with this ``tada-site``. It may pass itself off as ``node_id``."""
    app = load_app(FLOWER["components"]["clientapp"], ImportError)

    def answer(message, context):
        settings = {"tada-site": str(config)} if config else {}
        return app(message, Context(1, node_id or context.node_id, settings, RecordDict(), {}))

    return answer


def crashing_once(answer):
    """Flower replies with an error of its own for a ClientApp that was killed."""
    errors = [Error(code=8)]

    def crashing(message, context):
        if errors and message.metadata.message_type == "query":
            return Message(errors.pop(), reply_to=message)
        return answer(message, context)

    return crashing


def test_the_two_apps_complete_a_masked_run(federation, monkeypatch):
    monkeypatch.setattr(stock, "POLL_SECONDS", 0)
    monkeypatch.setattr("tada_server.stock_flower.log_to", lambda path: None)
    nodes = {f"node for {name}": node(federation.config(name)) for name in SITES}
    first = federation.config(SITES[0])
    nodes["node for site-3"] = crashing_once(nodes["node for site-3"])
    strangers = {"no site": node(None), "a replayed introduction": node(first, node_id=2)}
    grid = LocalGrid(nodes | strangers)
    enter_run()
    met = stock.SiteGrid(grid, Registry(federation.folder), run=1).get_nodes()
    assert met == [(2, "site-1"), (3, "site-3")]

    settings = FLOWER["config"] | {"federation": str(federation.folder)}
    app = load_app(FLOWER["components"]["serverapp"], ImportError)
    app(grid, Context(1, 1, {}, RecordDict(), settings))
    assert_complete(federation)


def test_a_worker_is_private_and_ends_with_its_node(federation):
    config = federation.config(SITES[0])
    (address := config.parent / SOCKET).unlink(missing_ok=True)
    node = federation.start("sleep", "600").process
    module = "tada_client.transport.stock_worker"
    worker = federation.start(sys.executable, "-m", module, config, node.pid)
    wait_until(address.exists, worker.output)
    assert address.parent.stat().st_mode & 0o077 == 0
    assert is_running(config.parent)
    node.kill()
    node.wait()
    worker.ends_with(1)


def test_a_nodes_error_stays_at_the_node(tmp_path, caplog):
    enter_run()
    grid = LocalGrid({"unenrolled": node(tmp_path / "config.yaml")})
    (reply,) = grid.send_and_receive([Message(RecordDict(), 2, "query.introduction")])
    assert reply.has_error()
    assert not reply.error.reason
    assert f"{tmp_path} has no certificate yet" in caplog.text


@pytest.mark.stock_flower
def test_flwr_run_on_flowers_own_commands(federation):
    folder, address = federation.folder, f"127.0.0.1:{federation.port}"

    def flower(home, program, *words):
        path = f"{BIN}{os.pathsep}{os.environ['PATH']}"  # Flower starts its children by name.
        return federation.start(
            BIN / program, *words, FLWR_HOME=str(federation.root / home), PATH=path
        )

    def listens():
        with socket.socket() as probe:
            return not probe.connect_ex(("127.0.0.1", federation.port))

    (federation.root / "user").mkdir()
    (federation.root / "user/config.toml").write_text(
        f'[superlink.ours]\naddress = "{address}"\nroot-certificates = "{folder / AUTHORITY}"\n'
    )
    link = flower(
        *("link", "flower-superlink", "--host", "127.0.0.1", "--port", federation.port),
        *("--ssl-ca-certfile", folder / AUTHORITY, "--ssl-certfile", folder / CERTIFICATE),
        *("--ssl-keyfile", folder / KEY, "--disable-runtime-dependency-installation"),
    )
    roles = [link]
    try:
        wait_until(listens, link.output)
        roles += [
            flower(
                *(f"node-{name}", "flower-supernode", "--superlink", address),
                *("--root-certificates", folder / AUTHORITY, "--port", free_port()),
                *("--node-config", f"tada-site={json.dumps(str(federation.config(name)))}"),
            )
            for name in SITES
        ]
        settings = f"federation={json.dumps(str(folder))}"
        run = flower("user", "flwr", "run", APP, "ours", "--run-config", settings, "--stream")
        for stage in ("agreeing", "round 1", "their own models", "dismissing", "complete"):
            run.wait_for(stage)
        run.ends_with(0)
        assert read_status(folder).stage == "complete"
        assert_complete(federation)
    finally:
        for process in [process for role in roles if not role.ended() for process in role.family()]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
            wait_until(lambda process=process: has_ended(process))
