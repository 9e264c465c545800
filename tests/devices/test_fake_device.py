"""No GPU is at hand in most places where the tests run, so a fake one stands in for it."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tada.recipe import METHODS, TASKS


@pytest.fixture(scope="module")
def findings(tmp_path_factory):
    folder, tests = tmp_path_factory.mktemp("fake"), Path(__file__).parents[1]
    path = os.pathsep.join([str(tests), *sys.path])
    command = [sys.executable, "-m", "devices.test_fake_device", folder]
    subprocess.run(command, env=os.environ | {"PYTHONPATH": path}, check=True)
    return json.loads((folder / "findings.json").read_text())


def test_the_device_notices_what_a_gpu_refuses(findings):
    assert sorted(fault.partition(": ")[2] for fault in findings["provoked"]) == [
        "aten.add mixes devices",
        "float64, which MPS lacks",
    ]


def test_every_task_and_method_keeps_to_one_device(findings):
    assert findings["faults"] == []
    assert {task for task, *_ in findings["runs"]} == set(TASKS.names())
    assert {method for _, method, *_ in findings["runs"]} == {
        f"method={m}" for m in METHODS.names()
    }


def explore(folder):
    import torch
    from devices import fake
    from devices.tour import tour

    from tada.encoders import device

    device.gpus = lambda: [fake.NAME]
    (torch.ones(2, device=fake.NAME) + torch.ones(2)).double()
    provoked = list(fake.faults)
    fake.faults.clear()
    runs = list(tour(folder, fake.NAME))
    findings = {"provoked": provoked, "runs": runs, "faults": sorted(fake.faults)}
    (folder / "findings.json").write_text(json.dumps(findings))


if __name__ == "__main__":
    explore(Path(sys.argv[1]))
