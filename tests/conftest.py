import os
from pathlib import Path

import pytest

from tada.runtime.offline import stay_offline

stay_offline()
os.environ.setdefault("OMP_NUM_THREADS", "1")

TINY = {"model": {"backbone": "test_vit", "pretrained": False, "size": 32}, "rounds": 2}
"""Settings for a model that needs no download, and runs in an instant."""


@pytest.fixture(scope="session")
def real_data():
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("needs the real images in ../shared/data")
    return folder
