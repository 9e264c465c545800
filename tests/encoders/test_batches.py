import threading

import numpy as np
import pytest
import torch

from tada.encoders.batches import Batches
from tada.encoders.decoding import ahead
from tada.runtime.errors import TadaError

CPU = torch.device("cpu")
ROWS = np.arange(100.0)


def adder(room, sizes):
    """Adds two batches, on a device that has memory for ``room`` rows."""

    def add(one, other):
        sizes.append(len(one))
        if len(one) > room:
            raise torch.OutOfMemoryError
        return one + other

    return add


def test_batches_halve_until_they_fit_and_stay_so(capsys):
    batches, sizes = Batches(CPU, 256), []
    np.testing.assert_array_equal(batches.map(adder(20, sizes), ROWS, 2 * ROWS), 3 * ROWS)
    assert sizes == [100, 50, 25, *[12] * 8, 4]
    assert "batches of 12" in capsys.readouterr().err
    batches.map(adder(20, later := []), ROWS, ROWS)
    assert max(later) == 12


def test_memory_that_runs_out_midway_loses_no_row():
    failed = []

    def once(rows):
        if rows[0] == 32 and not failed:
            failed.append(True)
            raise torch.OutOfMemoryError
        return rows

    np.testing.assert_array_equal(Batches(CPU, 16).map(once, ROWS), ROWS)
    assert failed


def test_no_room_for_one_image_is_explained():
    with pytest.raises(TadaError, match="even one image"):
        Batches(CPU, 8).map(adder(0, []), ROWS, ROWS)


def test_the_next_item_is_loaded_while_one_is_used():
    loaded = [threading.Event() for _ in range(4)]
    used = []
    for item in ahead(lambda item: loaded[item].set() or item, range(4)):
        assert all(event.wait(60) for event in loaded[: item + 2])
        assert not any(event.is_set() for event in loaded[item + 2 :])
        used.append(item)
    assert used == [0, 1, 2, 3]
    assert list(ahead(str, [])) == []
