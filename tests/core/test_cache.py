import shutil
from dataclasses import replace

import pytest
import torch
from core.sites import World

from tada.data.images import content_key
from tada.errors import TadaError
from tada.model import cache
from tada.model.backbone import Backbone
from tada.model.device import pick_device
from tada.model.embedding import embed


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    return World(tmp_path_factory.mktemp("world"))


def embedded(package, samples, folder):
    """The features, and how many images went through the backbone for them."""
    backbone, batches = Backbone.of(package, torch.device("cpu")), []
    assert backbone.width
    backbone.register_forward_pre_hook(lambda _, inputs: batches.append(len(inputs[0])))
    return embed(backbone, samples, folder).features, sum(batches)


def test_only_new_content_is_embedded(world, tmp_path):
    first, count = embedded(world.package, world.source[:20], tmp_path)
    assert count == 20
    moved = replace(world.source[0], path=shutil.copy(world.source[0].path, tmp_path / "moved.png"))
    again, count = embedded(world.package, [moved, *world.source[1:23]], tmp_path)
    assert count == 3
    assert again[:, :20].equal(first)


@pytest.mark.parametrize("change", ["seed=1", "model.size=48", "model.mean=[0.1, 0.2, 0.3]"])
def test_another_model_or_preprocessing_shares_nothing(world, tmp_path, change):
    embedded(world.package, world.source[:5], tmp_path)
    assert embedded(world.prepare(change), world.source[:5], tmp_path)[1] == 5


def test_forgetting_removes_just_those_images(world, tmp_path):
    before, _ = embedded(world.package, world.source[:9], tmp_path)
    assert cache.forget(tmp_path, [content_key(sample) for sample in world.source[2:4]]) == 2
    after, count = embedded(world.package, world.source[:9], tmp_path)
    assert count == 2
    torch.testing.assert_close(after, before)


def test_a_missing_device_is_named():
    with pytest.raises(TadaError, match=r'no device "cuda:99".*auto.*cpu'):
        pick_device("cuda:99")
