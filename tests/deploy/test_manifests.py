"""The files in deploy/, against their validators (where installed) and against the commands."""

import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
import typer
import yaml
from deploy.federation import BIN

from tada_client import cli as client_cli
from tada_server import cli as server_cli

DEPLOY = Path(__file__).parents[2] / "deploy"


def validate(program, *arguments):
    path = shutil.which(program, path=f"{BIN}{os.pathsep}{os.environ['PATH']}")
    if path is None:
        pytest.skip(f"{program} is not installed")
    result = subprocess.run([path, *arguments], cwd=DEPLOY, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout + result.stderr


def test_dockerfiles():
    validate("hadolint", *DEPLOY.glob("docker/*.Dockerfile"))


def test_compose():
    files = ["-f", "compose.yaml", "-f", "compose.gpu.yaml"]
    services = yaml.safe_load(validate("docker-compose", *files, "--profile", "*", "config"))
    assert [name for name, each in services["services"].items() if "ports" in each] == [
        "coordinator"
    ]


def test_kubernetes():
    report = validate("kubernetes-validate", "--strict", *DEPLOY.glob("kubernetes/*.yaml"))
    assert "WARN" not in report


def test_systemd(tmp_path):
    for unit in DEPLOY.glob("systemd/*.service"):
        (tmp_path / unit.name).write_text(unit.read_text().replace("/opt/tada/bin", str(BIN)))
    assert "tada-" not in validate("systemd-analyze", "verify", *tmp_path.iterdir())


def test_every_command_line_is_one_that_the_commands_accept():
    lines = []
    for path in (path for path in DEPLOY.rglob("*") if path.is_file()):
        text = path.read_text()
        lines += [yaml.safe_load(found) for found in re.findall(r'\["?tada-.*\]', text)]
        lines += [shlex.split(found) for found in re.findall(r"ExecStart=\S*/(tada-.*)", text)]
    assert len(lines) == 9
    apps = {"tada-client": client_cli.app, "tada-server": server_cli.app}
    for program, *words in lines:
        command = typer.main.get_command(apps[program])
        if not words[0].startswith("-"):
            command = command.commands[words.pop(0)]
        command.make_context(program, words)
