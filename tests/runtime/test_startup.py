"""Help and faults in a config come before the libraries that take long to load."""

import subprocess
import sys

import pytest

SLOW = {"torch", "timm", "flwr", "sklearn", "scipy", "matplotlib", "ray", "onnxruntime"}
NOT_FOR_HELP = SLOW | {"numpy", "pydantic", "PIL", "cryptography", "yaml", "httpx"}

SCRIPT = """
import sys
from tada_{side}.cli import main
for sys.argv[1:] in {commands!r}:
    try:
        main()
    except SystemExit as exit:
        print("exit:", exit.code)
print(*sys.modules)
"""


def run(side, commands, folder):
    """How each command ended, and all that they imported."""
    script = SCRIPT.format(side=side, commands=[command.split() for command in commands])
    output = subprocess.check_output([sys.executable, "-c", script], cwd=folder, text=True)
    *lines, modules = output.splitlines()
    return [line for line in lines if line.startswith("exit:")], set(modules.split())


@pytest.mark.parametrize("side", ["client", "server", "sim"])
def test_help_loads_only_the_command_line(side, tmp_path):
    exits, modules = run(side, ["--help", "cache --help"], tmp_path)
    assert exits == ["exit: 0"] * 2
    assert not modules & NOT_FOR_HELP


CLIENT = ("", "check", "adapt", "label", "models", "cache", "ledger", "serve", "forget someone")
COMMANDS = {
    "client": [
        f"{command} --site config.yaml"
        for command in (
            *CLIENT,
            "predict . --out out.csv",
            "export --out out",
            "evaluate . --out out",
        )
    ],
    "server": ["prepare . --data .", "run .", "cache ."],
    "sim": ["run config.yaml --out out", "audit config.yaml --out out"],
}


@pytest.mark.parametrize("side", COMMANDS)
def test_a_fault_in_the_config_comes_before_torch(side, tmp_path):
    valid = {"client": "name: a\ndata: .", "server": "", "sim": "sites: [{name: a, data: .}]"}
    (tmp_path / "config.yaml").write_text(f"{valid[side]}\ndevise: cpu\n")
    exits, modules = run(side, COMMANDS[side], tmp_path)
    for command, ending in zip(COMMANDS[side], exits, strict=True):
        assert "devise" in ending, command
    assert not modules & SLOW
