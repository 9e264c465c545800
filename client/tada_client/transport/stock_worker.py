"""The process that does a site's work behind a stock SuperNode, and lasts for a run."""

import logging
import os
import socket
import sys
import threading
from contextlib import chdir
from pathlib import Path

import psutil

from tada.runtime.supervision import work_supervised
from tada_client.rounds.app import responder
from tada_client.rounds.membership import Membership
from tada_client.site.folder import Site
from tada_client.transport.stock import SOCKET

IDLE_SECONDS = 7200
"""A node is not told when a run is stopped. A later message only starts a new worker."""

_log = logging.getLogger("tada_client")


def serve(config: Path) -> None:
    """Answer until the run is over or the site fails. The next worker reads the config anew."""
    site = Site(config)
    respond, over = responder(site), False
    with _listener(site.folder) as listener:
        while not over:
            try:
                relay, _ = listener.accept()
            except TimeoutError:
                return
            with relay, relay.makefile("rb") as request:
                reply = respond(request.read())
                if over := bool(site.failure) or Membership.load(site.folder).closed:
                    listener.close()  # First, so that the next message finds no dying worker.
                relay.sendall(reply)
    if site.failure:
        raise site.failure
    _log.info(
        "%s Its results are in %s.", Membership.load(site.folder).ending.sentence, site.folder
    )


def _listener(folder: Path) -> socket.socket:
    """Only the site's user can reach it."""
    listener = socket.socket(socket.AF_UNIX)
    with chdir(folder):
        SOCKET.parent.mkdir(parents=True, exist_ok=True)
        SOCKET.parent.chmod(0o700)
        SOCKET.unlink(missing_ok=True)
        listener.bind(str(SOCKET))
    listener.listen()
    listener.settimeout(IDLE_SECONDS)
    return listener


def _close_stdin_after(node: psutil.Process) -> None:
    """Supervised work ends when its standard input closes."""
    read, write = os.pipe()
    os.dup2(read, sys.stdin.fileno())

    def watch() -> None:
        node.wait()
        os.close(write)

    threading.Thread(target=watch, daemon=True).start()


if __name__ == "__main__":
    path = Path(sys.argv[1])
    _close_stdin_after(psutil.Process(int(sys.argv[2])))
    work_supervised(path.parent, "site.log", lambda: serve(path))
