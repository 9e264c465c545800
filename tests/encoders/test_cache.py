import random
import re
import shutil
from dataclasses import replace
from importlib import import_module

import numpy as np
import pytest
import torch
from sites import World
from typer.testing import CliRunner

from tada.adaptation.network import Network, encoder_of
from tada.data.loading import content_key
from tada.encoders import cache, embedding
from tada.encoders.augment import DRAWS
from tada.encoders.device import pick_device, takes_bfloat16
from tada.encoders.embedding import embed
from tada.encoders.encoder import Encoder, source_encoder
from tada.encoders.int8 import has_int8
from tada.package.file import Package
from tada.recipe import ModelSettings
from tada.runtime.errors import TadaError


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    return World(tmp_path_factory.mktemp("world"))


def embedded(package, samples, folder):
    """The features, and how many images went through the backbone for them."""
    backbone, batches = encoder_of(package, "cpu"), []
    assert backbone.width
    backbone.register_forward_pre_hook(lambda _, inputs: batches.append(len(inputs[0])))
    return embed(backbone, samples, folder).features, sum(batches)


def overwrite(path, start):
    content = bytearray(path.read_bytes())
    content[start : start + 64] = bytes(64)
    path.write_bytes(content)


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


@pytest.mark.parametrize("start", [0, 100, -2000], ids=["length", "header", "features"])
def test_only_a_damaged_shard_is_embedded_anew(world, tmp_path, monkeypatch, start):
    monkeypatch.setattr(embedding, "SHARD_IMAGES", 8)
    before, _ = embedded(world.package, world.source[:24], tmp_path)
    overwrite(min(tmp_path.glob("*/*")), start)
    after, count = embedded(world.package, world.source[:24], tmp_path)
    assert count == 8
    assert after.equal(before)
    assert embedded(world.package, world.source[:24], tmp_path)[1] == 0


def test_forgetting_does_not_pass_damaged_features_off_as_sound(world, tmp_path):
    before, _ = embedded(world.package, world.source[:9], tmp_path)
    overwrite(min(tmp_path.glob("*/*")), -2000)
    assert cache.forget(tmp_path, [content_key(world.source[0])]) == 1
    assert embedded(world.package, world.source[:9], tmp_path)[0].equal(before)


def test_features_that_are_not_finite_are_never_cached(world, tmp_path):
    def overflow(_module, _inputs, features):
        features[1:2, 5] = torch.inf

    backbone = encoder_of(world.package, "cpu")
    backbone.register_forward_hook(overflow)
    found = embed(backbone, world.source[:4], tmp_path)
    assert list(found.unreadable) == [1] and "not finite" in found.unreadable[1]
    assert found.features[0, 1].isnan().all()
    features, count = embedded(world.package, world.source[:4], tmp_path)
    assert count == 1 and features.isfinite().all()


def test_a_gpus_features_are_cached_apart(world, monkeypatch):
    on_cpu = encoder_of(world.package, "cpu").key
    monkeypatch.setattr(Encoder, "device", torch.device("cuda"))
    assert encoder_of(world.package, "cpu").key != on_cpu


def test_a_missing_device_is_named():
    with pytest.raises(TadaError, match=r'no device "cuda:99".*auto.*cpu'):
        pick_device("cuda:99")


def test_an_interrupted_embedding_goes_on_from_its_last_shard(world, tmp_path, monkeypatch):
    monkeypatch.setattr(embedding, "SHARD_IMAGES", 8)
    backbone, samples = encoder_of(world.package, "cpu"), world.source[:30]
    expected, calls = embed(backbone, samples, None).features, []

    def interrupt(*_):
        calls.append(True)
        if len(calls) == 3:
            raise KeyboardInterrupt

    backbone.register_forward_pre_hook(interrupt)
    with pytest.raises(KeyboardInterrupt):
        embed(backbone, samples, tmp_path)
    (tmp_path / backbone.key / ".0a1b2c3d.0123456789abcdef.safetensors").write_text("half a shard")
    features, count = embedded(world.package, samples, tmp_path)
    assert count == 30 - 2 * 8
    assert features.equal(expected)


def test_rows_are_found_in_any_order_and_with_repeats(world, tmp_path, monkeypatch):
    monkeypatch.setattr(embedding, "SHARD_IMAGES", 8)
    stored, _ = embedded(world.package, world.source[:30], tmp_path)
    monkeypatch.setattr(embedding, "CHUNK_IMAGES", 11)
    rows = [*random.Random(0).choices(range(30), k=50), 4, 5, 6, 7, 8, 9, 9]
    features, count = embedded(world.package, [world.source[row] for row in rows], tmp_path)
    assert count == 0
    assert features.equal(stored[:, rows])
    assert embedded(world.package, [], tmp_path)[0].shape == (1, 0, stored.shape[2])


def test_embedding_never_reads_a_value_back_from_the_device(world):
    """Tensors on the meta device have no values, so anything that would wait for one raises."""
    backbone = encoder_of(world.package, "cpu").to("meta")
    backbone.batches.map = backbone.batches.queue
    pixels, draws = np.zeros((200, 3, 32, 32), np.uint8), np.zeros((200, DRAWS))
    assert embedding.features_of(backbone, pixels, draws).shape == (200, backbone.width)


@pytest.mark.parametrize("side", ["client", "server", "sim"])
def test_the_cache_is_listed_and_cleared(world, tmp_path, side):
    (config := tmp_path / "config.yaml").write_text("name: a\ndata: a.csv" * (side == "client"))
    folder, app = tmp_path / "cache", import_module(f"tada_{side}.cli").app
    target = {"client": ["--site", config], "server": [tmp_path], "sim": [tmp_path]}[side]

    def command(*options):
        arguments = ["cache", *map(str, target), *options]
        return CliRunner().invoke(app, arguments, catch_exceptions=False).output

    embed(encoder_of(world.package, "cpu"), world.source[:13], folder, copies=1)
    (mine := folder / "packages" / "0123456789abcdef.safetensors").parent.mkdir()
    mine.write_text("not the cache's")
    assert re.search(r"[0-9a-f]{12} +13 ", command())
    (cache.model_folders(folder)[0] / "0123456789abcdef.safetensors").write_text("damaged")
    assert re.search(r"[0-9a-f]{12} +13 ", command())
    assert "Deleted" in command("--clear")
    assert "holds no features" in command() and "nothing was deleted" in command("--clear")
    assert set(folder.rglob("*")) == {mine, mine.parent}


@pytest.mark.skipif(not has_int8(), reason="needs an x86 CPU with AVX2")
@pytest.mark.parametrize("centred", [False, True])
def test_int8_features_are_near_the_exact_ones_and_cached_apart(world, tmp_path, centred):
    package = world.prepare(f"model.centred={centred}")
    exact, int8 = (Network(package, device) for device in ("cpu", "cpu-int8"))
    expected = embed(exact.backbone, world.source[:20], tmp_path).features
    found = embed(int8.backbone, world.source[:20], tmp_path).features
    assert 1e-4 < (found - expected).norm() / expected.norm() < 0.05
    assert embed(int8.backbone, world.source[7:8], None).features.equal(found[:, 7:8])
    assert embed(exact.backbone, world.source[:20], tmp_path).features.equal(expected)


@pytest.mark.skipif(not takes_bfloat16("auto"), reason="needs a CPU with bfloat16, and no GPU")
def test_bfloat16_features_are_near_the_exact_ones_and_cached_apart(world, tmp_path):
    settings = ModelSettings(pretrained=False, size=32)
    exact, fast = (source_encoder(settings, None, 0)[0].on(device) for device in ("cpu", "auto"))
    expected = embed(exact, world.source[:20], tmp_path).features
    found = embed(fast, world.source[:20], tmp_path).features
    assert 1e-4 < (found - expected).norm() / expected.norm() < 0.02
    torch.testing.assert_close(embed(fast, world.source[7:8], None).features, found[:, 7:8])
    assert fast(fast.blank()).equal(exact(exact.blank()))


@pytest.mark.parametrize("native", [False, True])
def test_a_cpu_takes_bfloat16_only_where_it_is_native_and_tried(monkeypatch, native):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": native})

    def halved(device, **model):
        backbone = source_encoder(ModelSettings(pretrained=False, size=32, **model), None, 0)[0]
        return backbone.on(device).arithmetic == "bfloat16"

    assert halved("auto") == native
    assert not halved("cpu") and not halved("auto", backbone="resnet18")


def test_a_packaged_backbone_keeps_the_tables_that_its_weights_do_not_hold(world):
    settings = ModelSettings(
        backbone="swin_tiny_patch4_window7_224", pretrained=False, size=32, taps=(0,)
    )
    original, _ = source_encoder(settings, None, seed=0)
    header = {"backbone": settings.backbone, "taps": settings.taps}
    weights = {f"backbone/{k}": v.numpy() for k, v in original.model.state_dict().items()}
    package = Package(world.package.info.model_copy(update=header), weights, "")
    images = torch.randn(1, 3, 32, 32)
    assert encoder_of(package, "cpu")(images).equal(original(images))


def test_tuning_leaves_the_frozen_backbone_and_the_package_alone(world):
    network, name = Network(world.package, "cpu"), "backbone/cls_token"
    original = torch.tensor(world.package.arrays[name])
    tuned = network.tuned({name: original + 1})
    assert tuned.model.cls_token.equal(original + 1)
    assert not any(parameter.requires_grad for parameter in tuned.parameters())
    assert network.backbone.model.cls_token.equal(original)
    assert encoder_of(world.package, "cpu").key == network.backbone.key != tuned.key
