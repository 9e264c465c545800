import published
import pytest
from published import markdown, publish

PAGE = "Before\n<!-- table: a -->\nold a\n<!-- end -->\n<!-- table: b -->\nold b\n<!-- end -->\n"


@pytest.fixture
def page(tmp_path, monkeypatch):
    monkeypatch.setattr(published, "DOCS", tmp_path)
    monkeypatch.setattr(published, "_commit", lambda: "abc1234")
    monkeypatch.setenv("BENCH_PUBLISH", "1")
    (tmp_path / "page.md").write_text(PAGE)
    (tmp_path / "benchmarks.md").write_text("<!-- table: measured -->\n<!-- end -->")
    return tmp_path / "page.md"


def test_a_table_replaces_only_its_own_place(page):
    publish("page.md", "a", "first")
    publish("page.md", "a", markdown(["", "F1"], [[r"a\1", 12.34]]), seeds=range(3))
    text = page.read_text()
    assert text.startswith("Before\n<!-- table: a -->\n\n|  | F1 |\n|---|---|\n| a\\1 | 12.3 |\n")
    assert "\nSeeds 0 to 2.\n\n<!-- end: abc1234; " in text
    assert text.endswith(" -->\n<!-- table: b -->\nold b\n<!-- end -->\n")
    assert "first" not in text


def test_the_benchmarks_page_tells_tables_of_different_commits_apart(page):
    def listed():
        lines = page.with_name("benchmarks.md").read_text().splitlines()[4:-2]
        return [line.strip("| ").split(" | ")[::2] for line in lines]

    publish("page.md", "b", "new")
    assert listed() == [["An earlier one", "[a](page.md)"], ["abc1234", "[b](page.md)"]]
    publish("page.md", "a", "new")
    assert listed() == [["abc1234", "[a](page.md), [b](page.md)"]]


@pytest.mark.parametrize(("asked", "seeds"), [("", [0]), ("1", [100]), ("1", [0, 3])])
def test_nothing_is_written_unasked_or_from_other_seeds(page, monkeypatch, capsys, asked, seeds):
    monkeypatch.setenv("BENCH_PUBLISH", asked)
    publish("page.md", "a", "new", seeds=seeds)
    assert page.read_text() == PAGE
    assert "new" in capsys.readouterr().out


def test_a_page_without_the_place_is_an_error(page):
    with pytest.raises(SystemExit, match="table: c"):
        publish("page.md", "c", "new")
