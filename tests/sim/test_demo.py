"""``tada-sim demo``, as a new user runs it."""

import json
import os
import subprocess
import sys
from pathlib import Path


def test_the_demo_needs_no_download_and_every_site_learns_the_new_class(tmp_path):
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "empty")}
    command = [Path(sys.executable).with_name("tada-sim"), "demo"]
    done = subprocess.run(command, cwd=tmp_path, env=offline, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "synthetic" in done.stdout

    sites = json.loads((tmp_path / "runs/demo/results.json").read_bytes())["sites"]
    assert len(sites) == 3
    assert sites["site-3"]["data"]["labelled"] == 0
    for name, site in sites.items():
        before, after = site["before"]["macro_f1"], site["after"]["macro_f1"]
        assert after > before + 15
        assert site["after"]["new_class_f1"] > 80
        assert f"{name} {before:.1f} -> {after:.1f}" in " ".join(done.stdout.split())
