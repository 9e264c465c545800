"""Empty rounds on Flower as it comes: its own SuperLink and SuperNode commands, over TLS."""

import json
import os
import shutil
import socket
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
from deployment import ONE_THREAD, free_port
from timing import BIN

from tada.federation.trust.identity import AUTHORITY, CERTIFICATE, KEY
from tada.runtime.offline import stay_offline

PROJECT = """
[project]
name = "empty"
version = "1"

[tool.flwr.app]
publisher = "tada"
components = {{ serverapp = "app:server", clientapp = "app:client" }}
config = {{ sites = {sites}, rounds = {rounds}, out = {out} }}
"""


def empty_rounds(work: Path, coordinator: Path, *, sites: int, rounds: int) -> list[float]:
    """The seconds of each round, with the certificate of a TADA ``coordinator`` on loopback."""
    stay_offline()
    port, authority, out = free_port(), coordinator / AUTHORITY, work / "seconds.json"
    (app := work / "empty").mkdir(parents=True)
    shutil.copyfile(Path(__file__).with_name("stock_flower_app.py"), app / "app.py")
    project = PROJECT.format(sites=sites, rounds=rounds, out=json.dumps(str(out)))
    (app / "pyproject.toml").write_text(project)
    (work / "user").mkdir()
    (work / "user/config.toml").write_text(
        f'[superlink.here]\naddress = "127.0.0.1:{port}"\n'
        f"root-certificates = {json.dumps(str(authority))}\n"
    )
    with ExitStack() as running:
        link = running.enter_context(
            _started(
                work / "link",
                *("flower-superlink", "--host", "127.0.0.1", "--port", port),
                *("--ssl-ca-certfile", authority, "--ssl-certfile", coordinator / CERTIFICATE),
                *("--ssl-keyfile", coordinator / KEY, "--disable-runtime-dependency-installation"),
            )
        )
        while link.poll() is None and not _listens(port):
            time.sleep(0.1)
        for number in range(sites):
            node = _started(
                work / f"node-{number}",
                *("flower-supernode", "--superlink", f"127.0.0.1:{port}"),
                *("--root-certificates", authority, "--host", "127.0.0.1", "--port", free_port()),
            )
            running.enter_context(node)
        with _started(work / "user", "flwr", "run", app, "here", "--stream") as run:
            run.wait(timeout=120 * rounds)
    if not out.exists():
        raise RuntimeError(f"Flower's run failed:\n{(work / 'user/log').read_text()}")
    return json.loads(out.read_text())


@contextmanager
def _started(home: Path, program: str, *words: object) -> Iterator[psutil.Popen]:
    """Flower starts its children by bare name, and leaves some behind."""
    home.mkdir(exist_ok=True)
    own = {"FLWR_HOME": str(home), "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
    environment = os.environ | ONE_THREAD | own | {"NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1"}
    with (home / "log").open("w") as log:
        command = [BIN / program, *map(str, words)]
        process = psutil.Popen(command, env=environment, stdout=log, stderr=log)
    try:
        yield process
    finally:
        with suppress(psutil.NoSuchProcess):
            for each in (process, *process.children(recursive=True)):
                with suppress(psutil.NoSuchProcess):
                    each.kill()
        process.wait()


def _listens(port: int) -> bool:
    with socket.socket() as probe:
        return not probe.connect_ex(("127.0.0.1", port))
