"""The ClientApp for a stock SuperNode, whose ``--node-config`` names the site as ``tada-site``.

Flower starts a process for each message, but a masked sum takes five and its secrets are never
written down. So this app only passes messages to the site's ``stock_worker``, and starts it.
"""

import logging
import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import chdir
from pathlib import Path

from flwr.app import Array, ArrayRecord, ConfigRecord, Context, Error, Message, RecordDict
from flwr.clientapp import ClientApp

from tada.federation.trust import Identity
from tada.federation.trust.introduction import INTRODUCTION, introduce
from tada.runtime.errors import TadaError

SOCKET = Path("state/flower/socket")
"""Used from inside the site's folder, since a socket's path may have only about 100 bytes."""

_log = logging.getLogger("flwr")


def _discreet(
    message: Message, context: Context, answer: Callable[[Message, Context], Message]
) -> Message:
    """Flower would send an error's text, paths included, to the coordinator."""
    try:
        return answer(message, context)
    except Exception as error:
        _log.error("TADA: %s", error, exc_info=not isinstance(error, TadaError | OSError))
        return Message(Error(code=0), reply_to=message)


app = ClientApp(mods=[_discreet])


@app.query(INTRODUCTION)
def _introduce(message: Message, context: Context) -> Message:
    site = Identity.load(_config(context).parent)
    signature = introduce(site, context.run_id, context.node_id)
    record = ConfigRecord({"name": site.name, "signature": signature})
    return Message(RecordDict({INTRODUCTION: record}), reply_to=message)


@app.query()
def _relay(message: Message, context: Context) -> Message:
    ((name, request),) = message.content.array_records.items()
    with _worker(_config(context)) as worker, worker.makefile("rb") as replies:
        worker.sendall(request[name].data)
        worker.shutdown(socket.SHUT_WR)
        data = replies.read()
    if not data:
        raise TadaError("The site's worker ended without a reply. See logs/site.log.")
    reply = ArrayRecord({name: Array("uint8", (len(data),), "bytes", data)})
    return Message(RecordDict({name: reply}), reply_to=message)


def _config(context: Context) -> Path:
    if "tada-site" not in context.node_config:
        raise TadaError(
            "This node is no site. To make it one, start it with "
            "--node-config 'tada-site=\"/path/to/site/config.yaml\"'."
        )
    return Path(str(context.node_config["tada-site"])).absolute()


def _worker(config: Path) -> socket.socket:
    """A connection to the site's worker, which is started if none listens."""
    started = None
    while started is None or started.poll() is None:
        with chdir(config.parent), socket.socket(socket.AF_UNIX) as connection:
            if not connection.connect_ex(str(SOCKET)):
                return connection.dup()
        module, node = "tada_client.transport.stock_worker", str(os.getppid())
        started = started or subprocess.Popen([sys.executable, "-P", "-m", module, config, node])
        time.sleep(0.05)
    raise TadaError("The site's worker could not start, for the reason logged above.")
