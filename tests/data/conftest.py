import pytest
from data.tables import EXPECTED
from sample_files import write_pictures

from tada.data import DataSettings, read_samples


@pytest.fixture
def read(tmp_path):
    write_pictures(tmp_path, *(row[0] for row in EXPECTED), *(f"{n}.png" for n in "abcd"))

    def read(text, known=("tumour",), site=None, encoding="utf-8", **settings):
        (tmp_path / "t.csv").write_bytes(text.encode(encoding))
        settings = DataSettings(data=tmp_path / "t.csv", **settings)
        return read_samples(settings, known=known, site=site)

    return read
