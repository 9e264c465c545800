"""The results and reports of a real simulation, read back and opened in a browser."""

import csv
import json
import re
from datetime import date

import pytest
from browser import chromium, visit
from conftest import TINY
from sklearn.metrics import f1_score

from tada.data import synthetic
from tada_sim.run import simulate

NEW = "<script>fail()</script> & =é"
PAGES = ["report.html", "sites/site-1/report.html", "coordinator/report.html"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    scenario = synthetic.write_scenario(
        folder, TINY | {"name": NEW, "classes": [NEW]}, train=28, test=10
    )
    for table in folder.glob("site-*.csv"):
        table.write_text(table.read_text().replace(synthetic.NEW_CLASS, NEW), encoding="utf-8")
    (folder / "site-1/synthetic-0151.png").write_text("a test image that cannot be read")
    simulate(scenario, folder / "run")
    return folder / "run"


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


def results(folder):
    return json.loads((folder / "results.json").read_bytes())


def rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_results_agree_with_the_predictions_files(run):
    def macro_f1(names):
        pairs = [
            (row["label"], guess["label"])
            for name in names
            for row, guess in zip(
                rows(run.parent / f"{name}.csv"),
                rows(run / "sites" / name / "predictions.csv"),
                strict=True,
            )
            if row["split"] == "test"
        ]
        truth, guesses = zip(*pairs, strict=True)
        score = f1_score(truth, guesses, labels=sorted(set(truth)), average="macro")
        return pytest.approx(100 * score, abs=0.006)

    summary = results(run)
    assert summary["after"]["macro_f1"] == macro_f1(summary["sites"])
    assert summary["before"]["new_class_f1"] == 0
    for name, site in summary["sites"].items():
        assert site["after"]["macro_f1"] == macro_f1([name])
        assert [row["round"] for row in site["rounds"]] == [0, 1, 2]
        assert None not in site["rounds"][-1].values()
        assert site["per"]["patient"]["after"]["images"] == 20
    assert summary["sites"]["site-1"]["data"]["unreadable"] == 1


def test_the_coordinator_has_the_sum_and_nothing_of_one_site(run):
    known = results(run / "coordinator")
    assert known["after"]["macro_f1"] == results(run)["after"]["macro_f1"]
    assert known["sites"] == {}
    assert "auc" not in known["after"]


@pytest.mark.parametrize("name", PAGES)
def test_a_page_works_offline_keeps_names_as_text_and_fits_a_phone(run, browser, name):
    path = run / name
    assert "synthetic-00" not in path.read_text(encoding="utf-8")
    with visit(browser, path.as_uri()) as page:
        assert page.locator("script").count() == 0
        assert f"{results(path.parent)['after']['macro_f1']:.1f}" in page.inner_text(".lead")
        assert NEW in page.locator("table.matrix").first.inner_text()
        assert page.locator("polyline").first.evaluate("line => line.getTotalLength()") > 100
        page.set_viewport_size({"width": 390, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_a_sites_page_has_every_part(run, browser):
    site = results(run / "sites/site-1")
    with visit(browser, (run / PAGES[1]).as_uri()) as page:
        assert set(page.locator("h2, h3").all_inner_texts()) >= {
            *("F1 by class", "The guard's decision", "Round by round", "Confusion after"),
            *("ROC after", "Calibration", "Feature map before", "Feature map after"),
            *("Subspace spectrum", "Flatness", "What left the site"),
        }
        messages = len((run / "sites/site-1/ledger.jsonl").read_bytes().splitlines())
        assert f"{messages} messages" in page.inner_text("main")
        assert " ".join(site["decision"]["reason"].split()) in page.inner_text("main")
        cells = page.locator("table.matrix").last.locator("td:not(.zero)").all_inner_texts()
        assert sum(map(int, cells)) == 40


@pytest.mark.parametrize("name", PAGES)
def test_the_first_screen_answers_four_questions_and_the_page_prints_briefly(run, browser, name):
    with visit(browser, (run / name).as_uri()) as page:
        assert page.locator(".lead dt").all_inner_texts() == [
            *("Is it better than what we used?", "For which classes?"),
            *("How sure is that?", "What should I look at?"),
        ]
        better, classes, *_ = page.locator(".lead dd").all_inner_texts()
        assert better.startswith("Yes.") and NEW in classes.partition("Better for")[2]
        box = page.locator(".lead").bounding_box()
        assert box["y"] + box["height"] < page.viewport_size["height"]
        assert (date.today() - date.fromisoformat(page.get_attribute("time", "datetime"))).days < 2
        assert not re.search(r"\b(\d+\.\d)%? (to|and) \+?\1\b", page.content())
        assert 1 <= len(re.findall(rb"/Type /Page\b", page.pdf(format="A4"))) <= 4
