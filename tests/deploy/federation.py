"""Sets up federations with the real commands, and runs them as real processes on loopback."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil
from typer.testing import CliRunner

from tada_client import cli as client_cli
from tada_server import cli as server_cli

BIN = Path(sys.executable).parent
PATIENCE = 150
"""Seconds after which a test stops waiting. It bounds a hang, and measures nothing."""


def client(*arguments: object) -> str:
    """What ``tada-client`` prints, run in this process. A TadaError is raised as such."""
    return _invoke(client_cli.app, arguments)


def server(*arguments: object) -> str:
    return _invoke(server_cli.app, arguments)


def _invoke(app, arguments) -> str:
    result = CliRunner().invoke(app, [str(word) for word in arguments], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_until(condition: Callable[[], object], what: Callable[[], str] = str) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, f"Gave up waiting.\n{what()}"
        time.sleep(0.02)


def has_ended(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


class Command:
    """A running command, whose output is kept in a file."""

    def __init__(self, words: list[object], log: Path, environment: dict[str, str]) -> None:
        self._log = log
        inherited = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
        with log.open("wb") as output:
            self.process = subprocess.Popen(
                [str(word) for word in words],
                stdout=output,
                stderr=output,
                env={**inherited, "OMP_NUM_THREADS": "1", **environment},
                start_new_session=True,
            )

    def output(self) -> str:
        return self._log.read_text()

    def wait_for(self, text: str, times: int = 1) -> None:
        wait_until(lambda: self.output().count(text) >= times or self.ended(), self.output)
        assert self.output().count(text) >= times, self.output()

    def ended(self) -> bool:
        return self.process.poll() is not None

    def ends_with(self, status: int) -> str:
        wait_until(self.ended, self.output)
        assert self.process.returncode == status, self.output()
        assert "Traceback" not in self.output(), self.output()
        return self.output()

    def family(self) -> list[psutil.Process]:
        parent = psutil.Process(self.process.pid)
        return [parent, *parent.children(recursive=True)]

    def stop_by(self, number: int, *, whole_group: bool = False) -> None:
        """Send a signal, and see every process of the command go."""
        family = self.family()
        (os.killpg if whole_group else os.kill)(self.process.pid, number)
        wait_until(lambda: self.ended() and all(map(has_ended, family)), self.output)

    def limit_file_size(self, size: int) -> None:
        """Make the system refuse writes, as it does on a full disk."""
        self.family()[-1].rlimit(psutil.RLIMIT_FSIZE, (size, size))

    def listening(self) -> set[tuple[str, int]]:
        sockets = (each for process in self.family() for each in process.net_connections())
        addresses = (each.laddr for each in sockets if each.status == psutil.CONN_LISTEN)
        return {(host.removeprefix("::ffff:"), port) for host, port in addresses}


class Federation:
    """A coordinator's folder and its sites' folders, under one root."""

    def __init__(self, root: Path, *settings: str) -> None:
        self.root, self.folder, self.port = root, root / "fed", free_port()
        self._commands: list[Command] = []
        options = [word for setting in settings for word in ("--set", setting)]
        server("init", self.folder, "--host", "127.0.0.1", "--port", self.port, *options)

    def config(self, name: str) -> Path:
        return self.root / name / "config.yaml"

    def add_site(self, name: str, data: Path, *settings: str) -> Path:
        site, kit = self.root / name, self.root / f"{name}.kit"
        options = [word for setting in settings for word in ("--set", setting)]
        client("init", site, "--name", name, "--data", data, *options)
        server("enroll", self.folder, site / "request.json", "--out", kit)
        client("join", kit, "--site", self.config(name))
        return site

    def start(self, *words: object, **environment: str) -> Command:
        log = self.root / f"command-{len(self._commands)}.log"
        self._commands.append(Command(list(words), log, environment))
        return self._commands[-1]

    def start_coordinator(self, *options: object) -> Command:
        return self.start(BIN / "tada-server", "run", self.folder, *options)

    def start_site(self, name: str, *options: object, **environment: str) -> Command:
        return self.start(BIN / "tada-client", "--site", self.config(name), *options, **environment)

    def failures(self) -> list[str]:
        """The output of every command that has failed."""
        return [command.output() for command in self._commands if command.process.poll() == 1]

    def __enter__(self) -> "Federation":
        return self

    def __exit__(self, *_: object) -> None:
        for command in self._commands:
            command.process.kill()
            command.process.wait()
