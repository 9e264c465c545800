import json

import numpy as np
import pytest
from safetensors.numpy import save_file

from tada.package.file import Package
from tada.runtime.errors import TadaError
from tada.runtime.files import Format

FORMAT = Format("example", 1)
ARRAYS = {"weight": np.arange(6, dtype=np.float32).reshape(2, 3), "count": np.array(7)}
ARRAYS["none"] = np.zeros((0, 4), np.float16)
FIELDS = {"classes": ["tumour", "Übrige"], "temperature": 0.1}


def test_no_flipped_bit_changes_what_is_read(tmp_path):
    FORMAT.write_arrays(path := tmp_path / "file", ARRAYS, FIELDS)
    np.testing.assert_equal(FORMAT.read_arrays(path), (ARRAYS, FIELDS))
    sound = path.read_bytes()
    for position in range(len(sound)):
        damaged = bytearray(sound)
        damaged[position] ^= 1 << position % 3
        path.write_bytes(damaged)
        with pytest.raises(TadaError, match=r"is damaged|is not a TADA"):
            FORMAT.read_arrays(path)


def test_a_file_without_digests_opens(tmp_path):
    header = json.dumps({"format": "example", "version": 1, **FIELDS})
    save_file(ARRAYS, path := tmp_path / "file", {"tada": header})
    np.testing.assert_equal(FORMAT.read_arrays(path), (ARRAYS, FIELDS))


def test_a_package_without_digests_is_checked_against_its_name(tmp_path):
    info = {
        "task": "classification",
        "backbone": "resnet18",
        "taps": [],
        "blocks": [],
        "taxonomy": {"source": ["a", "b"]},
    }
    info["preprocessing"] = {"size": 32, "source_size": 32, "mean": [0, 0, 0], "std": [1, 1, 1]}
    header = json.dumps({"format": "package", "version": 1, **info})
    save_file(ARRAYS, path := tmp_path / "file", {"tada": header})
    digest = Package.load(path).digest
    path = path.rename(tmp_path / f"{digest}.safetensors")
    assert Package.under(tmp_path / "model", tmp_path, digest).digest == digest
    path.write_bytes(path.read_bytes()[:-4] + bytes(4))
    with pytest.raises(TadaError, match="is damaged"):
        Package.under(tmp_path / "model", tmp_path, digest)
