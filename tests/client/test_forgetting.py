"""The ways to name an image that has no patient id."""

import pytest
from PIL import Image

from tada.data import read_samples
from tada.runtime.errors import TadaError
from tada_client.site.config import SiteConfig
from tada_client.site.forgetting import forget


@pytest.fixture
def config(tmp_path, monkeypatch):
    (tmp_path / "data/tiles").mkdir(parents=True)
    for name in "abc":
        Image.new("RGB", (8, 8)).save(tmp_path / f"data/tiles/{name}.png")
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
