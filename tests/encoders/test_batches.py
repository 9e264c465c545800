import threading

import numpy as np
import pytest
import torch
from sites import World

from tada.encoders.batches import Batches
from tada.encoders.decoding import ahead
from tada.encoders.encoder import Encoder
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


def test_a_traced_batch_keeps_one_parts_activations_and_the_whole_batchs_gradient():
    weight = torch.randn(8, 64, dtype=torch.float64, requires_grad=True)
    images = torch.randn(10, 8, dtype=torch.float64)

    def gradient_and_kept(size):
        kept = []
        with torch.autograd.graph.saved_tensors_hooks(lambda x: kept.append(x) or x, lambda x: x):
            features = Batches(CPU, size).trace(lambda x: (x @ weight).tanh().sum(1), images)
        return *torch.autograd.grad(features.var(), weight), sum(x.numel() for x in kept)

    (whole, all_kept), (parted, kept) = gradient_and_kept(10), gradient_and_kept(3)
    torch.testing.assert_close(parted, whole)
    assert kept <= images.numel() < all_kept


def test_training_that_runs_out_of_memory_gives_the_same_update(tmp_path, capsys):
    world = World(tmp_path)
    settings = "method=tada", "losses.supervised=0", "training={depth: all, steps: 2}"
    learner, state = world.learner(world.sites[2], *settings, device="cpu")
    expected = learner.train(state, 2).deltas

    def no_room(*_):
        raise torch.OutOfMemoryError

    def limit(module, inputs, output):
        """There is room for 40 images on the way forward, and for 12 on the way back."""
        if isinstance(module, Encoder) and output.requires_grad and len(output) > 12:
            no_room() if len(output) > 40 else output.register_hook(no_room)

    with torch.nn.modules.module.register_module_forward_hook(limit):
        found = learner.train(state, 2).deltas
    assert capsys.readouterr().err.count("ran out of memory") == 3
    assert any(delta.any() for name, delta in expected.items() if name.startswith("backbone/"))
    for name, delta in expected.items():
        np.testing.assert_allclose(found[name], delta, atol=1e-5, err_msg=name)
