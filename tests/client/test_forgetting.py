"""Forgetting an image however it is named, moved, or listed in a table that was saved again."""

import pytest
from PIL import Image

from tada.data import read_samples
from tada.data.tables.edits import read_labels
from tada.runtime.errors import TadaError
from tada_client.config import SiteConfig
from tada_client.forgetting import forget
from tada_client.labelling.store import editing_labels


@pytest.fixture
def config(tmp_path, monkeypatch):
    (tmp_path / "data/tiles").mkdir(parents=True)
    for name in "abc":
        Image.new("RGB", (8, 8), ord(name)).save(tmp_path / f"data/tiles/{name}.png")
    rows = "path,patient\ntiles/a.png,\ntiles/b.png,\ntiles/c.png,Smith\n"
    (tmp_path / "data/table.csv").write_text(rows)
    monkeypatch.chdir(tmp_path)
    return SiteConfig(name="north", data=tmp_path / "data/table.csv", cache=tmp_path / "cache")


@pytest.mark.parametrize(
    "typed",
    ["tiles/a.png", "./tiles/a.png", "tiles\\a.png", "data/tiles/a.png", "{here}/data/tiles/a.png"],
)
@pytest.mark.parametrize("deleted", [False, True])
def test_any_form_of_its_path_forgets_an_image(config, tmp_path, typed, deleted):
    (tmp_path / "predictions.csv").write_text("path,label\ntiles/a.png,x\ntiles/b.png,x\n")
    if deleted:
        (tmp_path / "data/tiles/a.png").unlink()
    assert forget(tmp_path, config, typed.format(here=tmp_path)).predictions == 1
    left = [sample.name for sample in read_samples(config, site=tmp_path)]
    assert left == ["tiles/b.png", "tiles/c.png"]


@pytest.mark.parametrize(
    ("typed", "message"),
    [("data/tiles/c.png", 'of the patient "Smith"'), ("other/a.png", "no patient"), ("", "no pat")],
)
def test_a_path_that_is_no_whole_patient_changes_nothing(config, tmp_path, typed, message):
    with pytest.raises(TadaError, match=message):
        forget(tmp_path, config, typed)
    assert len(read_samples(config, site=tmp_path)) == 3


@pytest.mark.parametrize("moved_first", [False, True])
def test_an_image_stays_forgotten_in_another_folder(config, tmp_path, moved_first):
    config = config.model_copy(update={"data": (data := tmp_path / "data")})
    for table in ("predictions.csv", "labels.csv"):
        (tmp_path / table).write_text("path,label\ntiles/a.png,x\ntiles/b.png,x\n")
    if not moved_first:
        forget(tmp_path, config, "tiles/a.png")
    (data / "tumour").mkdir()
    (data / "tiles/a.png").rename(data / "tumour/a.png")
    if moved_first:
        forget(tmp_path, config, "tumour/a.png")
    (data / "tumour/a.png").rename(data / "tumour/renamed.png")
    left = [sample.name for sample in read_samples(config, site=tmp_path)]
    assert left == ["tiles/b.png", "tiles/c.png"]
    for table in ("predictions.csv", "labels.csv"):
        assert (tmp_path / table).read_text() == "path,label\ntiles/b.png,x\n"


@pytest.mark.parametrize(
    ("mark", "encoding"), [(";", "cp1252"), (";", "utf-8-sig"), ("\t", "utf-16"), (",", "utf-8")]
)
def test_tables_that_a_spreadsheet_saved_lose_the_patient_and_nothing_else(
    config, tmp_path, mark, encoding
):
    tables = {
        "predictions.csv": "Seen by|\nnote|path|p\nJürgen|tiles/b.png|0.5\n{}",
        "labels.csv": "note|File|label\nsehr schön|tiles/b.png|x\nask|tiles/a.png|\n{}",
        "predictions-patients.csv": "note|patient|p\nä|Jones|0.5\n{}",
    }
    for name, text in tables.items():
        row = "gone|smith|1\n" if "patients" in name else "gone|tiles/c.png|1\n"
        (tmp_path / name).write_text(text.format(row).replace("|", mark), encoding=encoding)
    gone = forget(tmp_path, config, "Smith")
    assert (gone.labels, gone.predictions) == (1, 1)
    for name, text in tables.items():
        assert (tmp_path / name).read_text("utf-8-sig") == text.format("").replace("|", mark)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("tiles/c.png,x\n", 'no column "path"'),
        ('path,label\ntiles/b.png,"x\ntiles/c.png,x\n', "unclosed quote"),
    ],
)
def test_a_table_that_cannot_be_read_is_no_success(config, tmp_path, text, message):
    (tmp_path / "predictions.csv").write_text(text)
    with pytest.raises(TadaError, match=message):
        forget(tmp_path, config, "Smith")
    assert (tmp_path / "predictions.csv").read_text() == text


def test_labelling_keeps_the_users_own_columns(tmp_path):
    (tmp_path / "labels.csv").write_text("note;path;label\n=1+1;a.png;x\nask;b.png;x\n;c.png;x\n")
    with editing_labels(tmp_path) as labels:
        labels.clear()
        labels |= {"a.png": "y", "d.png": "=z"}
    saved = (tmp_path / "labels.csv").read_text()
    assert saved == "note;path;label\n=1+1;a.png;y\nask;b.png;\n;d.png;'=z\n"
    assert read_labels(tmp_path) == {"a.png": "y", "d.png": "=z"}
