"""Two hospitals pilot a federation. A month later, a third joins it with a new class."""

import csv
import json
import signal
import time

from conftest import TINY
from deploy.federation import Federation, client, server, wait_until

from tada.data.synthetic import NEW_CLASS, write_scenario
from tada.federation.trust import Registry
from tada_server.rounds.status import read_status

VETERANS, NEWCOMER, LATER_CLASS = ("site-1", "site-3"), "site-2", "tumour"
LATER_ROWS = range(48, 72)
"""The training tiles of that class in a site's table."""
DEADLINE = 1


def rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def write_data(folder, *, month):
    """In the first month nobody has seen the later class. In the second, the newcomer labels it."""
    write_scenario(folder, train=24, test=10, size=32)
    for table in folder.glob("*.csv"):
        kept = rows(table)
        for row in kept:
            later = int(row["path"][-8:-4]) in LATER_ROWS and row["split"] == "train"
            if later and table.stem == NEWCOMER:
                row["label"] = LATER_CLASS
            row["later"] = later or row["label"] == LATER_CLASS
        if month == 1 or table.stem == "source":
            kept = [row for row in kept if not row["later"]]
        with table.open("w", newline="") as file:
            writer = csv.DictWriter(file, list(kept[0])[:-1], extrasaction="ignore")
            writer.writeheader()
            writer.writerows(kept)


def right_answers(table, site, classes):
    guesses = {row["path"]: row["label"] for row in rows(site / "predictions.csv")}
    tested = (row for row in rows(table) if row["split"] == "test" and row["label"] in classes)
    return sum(guesses[row["path"]] == row["label"] for row in tested)


def test_a_pilot_continues_with_a_further_site_and_all_learn_its_class_at_no_cost(tmp_path):
    write_data(data := tmp_path / "data", month=1)
    tables = {name: data / f"{name}.csv" for name in (*VETERANS, NEWCOMER)}
    with Federation(tmp_path, f"model={TINY['model']}", f"classes=[{NEW_CLASS}]") as federation:
        server("prepare", federation.folder, "--data", data / "source.csv")
        folders = {n: federation.add_site(n, tables[n], "privacy.min_sites=2") for n in VETERANS}
        services = [federation.start_site(name, "--service") for name in VETERANS]
        assert "The run is complete." in federation.start_coordinator().ends_with(0)
        for service in services:
            service.wait_for("Waiting for a run", times=2)
            assert "each site can work out the other's update" in service.output()
        first = json.loads((federation.folder / "results.json").read_text())["classes"]
        right = {name: right_answers(tables[name], folders[name], first) for name in VETERANS}
        client("models", "--site", federation.config("site-1"), "--use", 1)  # The folder is free.

        write_data(data, month=2)
        settings = "privacy.min_sites=2", f"classes=[{LATER_CLASS}]"
        folders[NEWCOMER] = federation.add_site(NEWCOMER, tables[NEWCOMER], *settings)
        newcomer = federation.start_site(NEWCOMER)
        coordinator = federation.start_coordinator("--continue", "--set", f"deadline={DEADLINE}")
        for name, service in zip(VETERANS, services, strict=True):
            service.wait_for("tada-client consent")
            client("consent", "--site", federation.config(name))
        for service in services:
            service.wait_for("roster differs")
        wait_until(lambda: read_status(federation.folder).sites[NEWCOMER] == "ready")
        time.sleep(2 * DEADLINE)
        assert (
            "has not approved the changed roster" in read_status(federation.folder).sites["site-1"]
        )
        fingerprint = Registry(federation.folder).roster().fingerprint
        for name in VETERANS:
            config = federation.config(name)
            assert NEWCOMER in client("roster", "--site", config)
            client("roster", "--site", config, "--approve", fingerprint)

        assert "with the models that they used" in coordinator.ends_with(0)
        newcomer.ends_with(0)
        for service in services:
            service.wait_for("Waiting for a run", times=3)
            service.stop_by(signal.SIGTERM)
            assert service.ends_with(143).count("The run is complete.") == 2

    total = json.loads((federation.folder / "results.json").read_text())
    assert total["classes"] == [*first, LATER_CLASS]
    assert {tuple(step["sites"]) for step in total["rounds"]} == {tuple(sorted(tables))}
    assert total["against_previous"]["after"]["images"] == 3 * 4 * 10
    for name in tables:
        assert right_answers(tables[name], folders[name], [LATER_CLASS]) >= 8, name
    for name in VETERANS:
        results = json.loads((folders[name] / "results.json").read_text())
        assert results["model"] == {"number": 2, "in_use": 2, "objections": []}
        assert results["against_previous"]["model"] == 1
        assert right_answers(tables[name], folders[name], first) >= right[name]
