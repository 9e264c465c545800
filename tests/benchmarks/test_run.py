import re
import sys

import data_sets
import pytest
import run
from downloads import SETS
from published import DOCS
from run import PARTS, Part

SCRIPT = """
import os, sys, time
name, log = sys.argv[1:]
def note(text):
    with open(log, "a") as file:
        print(text, file=file)
note(f"{name}{os.environ['BENCH_PUBLISH']}")
time.sleep(0.1)
note("end")
sys.exit(name == "broken")
"""


@pytest.fixture
def bench(tmp_path, monkeypatch):
    """Runs stand-ins for the parts, and returns what started and ended."""
    (tmp_path / "benchmarks").mkdir()
    (tmp_path / "benchmarks/part.py").write_text(SCRIPT)
    monkeypatch.setattr(run, "ROOT", tmp_path)
    monkeypatch.setattr(data_sets, "DATA", tmp_path)

    def call(*options, **parts):
        (log := tmp_path / "log").write_text("")
        parts = {name: Part(f"part.py {name} {{cache}}", *rest) for name, rest in parts.items()}
        monkeypatch.setattr(run, "PARTS", parts)
        monkeypatch.setattr(sys, "argv", ["run.py", f"--cache={log}", *options])
        run.digest.cache_clear()
        run.main()
        return log.read_text().split()

    return call


def test_a_part_is_done_once_for_each_state_of_the_code(bench, tmp_path, capsys):
    parts = {"a": ["whole"], "b": ["whole", ("tb",)]}
    assert bench("--no-publish", **parts) == ["a", "end"]
    assert "b: skipped, as it needs tb." in capsys.readouterr().out
    assert bench("--jobs=2", **parts) == ["a1", "end"]
    assert bench(**parts) == []
    (tmp_path / "benchmarks/part.py").write_text(SCRIPT + "\n")
    assert bench(**parts) == ["a1", "end"]


def test_every_worker_joins_a_shared_part_and_none_disturbs_a_timed_one(bench):
    log = bench("--jobs=2", a=["shared"], t=["timed"], c=["whole"])
    assert sorted(log) == ["a1", "a1", "c1", *["end"] * 4, "t1"]
    assert log[(start := log.index("t1")) + 1] == "end"
    assert log[:start].count("end") == start / 2


def test_a_failed_part_is_named_at_the_end_and_stops_no_other(bench, tmp_path):
    for started in (["broken1", "a1"], ["broken1"]):
        with pytest.raises(SystemExit, match=r"Failed: broken\."):
            bench(broken=["whole"], a=["whole"])
        assert (tmp_path / "log").read_text().split()[::2] == started


def test_the_page_names_every_part_and_set():
    page = (DOCS / "benchmarks.md").read_text()
    assert set(run.SETS) == set(SETS)
    assert {*PARTS, *SETS} <= set(re.findall(r"`([\w-]+)`", page))
    assert all((run.ROOT / "benchmarks" / p.command.split()[0]).exists() for p in PARTS.values())
