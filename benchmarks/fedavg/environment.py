"""FLARE's own virtual environment."""

import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

NVFLARE = "nvflare==2.9.0"


def make_environment(folder: Path) -> Path:
    """Install FLARE into ``folder``, and return its Python.

    It sees this process's libraries after its own, so both sides compute with the same PyTorch.
    """
    venv.create(folder, symlinks=True, with_pip=True)
    python = folder / "bin" / "python"
    libraries = Path(sysconfig.get_path("purelib", "venv", {"base": str(folder)}))
    (libraries / "project.pth").write_text("".join(f"{Path(p).resolve()}\n" for p in sys.path))
    install = ["install", "--quiet", "--disable-pip-version-check", NVFLARE]
    subprocess.run([python, "-m", "pip", *install], check=True)
    with (libraries / "project.pth").open("a") as file:
        file.write("import fedavg.loopback; fedavg.loopback.confine()\n")
    return python
