import os
import subprocess
import sys

import pytest
import timm
import torch
import torch.nn.functional as F
from torch import nn

from tada.encoders import device
from tada.encoders.device import Arithmetic
from tada.encoders.encoder import source_encoder
from tada.encoders.half_block import HalfBlock
from tada.encoders.int8 import Int8Matrix, calibration_images, has_int8, quantise, sharing_weights
from tada.recipe import ModelSettings

needs_int8 = pytest.mark.skipif(not has_int8(), reason="needs an x86 CPU with AVX2")

WORST_CASE = """
import torch
from tada.encoders.device import pick_arithmetic
from tada.encoders.int8 import Int8Matrix
torch.cuda.device_count = lambda: 0
weight = torch.randn(64, 63, generator=torch.Generator().manual_seed(0)).sign()
weight[0] = 1
inputs = torch.ones(1, 40, 63)
inputs[..., -1] = 0
found = Int8Matrix(weight, None, torch.ones(2, 63))(inputs)
print(pick_arithmetic("auto", tried=True).name, float((found - inputs @ weight.T).abs().max()))
"""


def gap(found, expected):
    return float((found - expected).norm() / expected.norm())


@needs_int8
def test_a_product_is_near_the_exact_one_whatever_the_size_of_a_token_or_a_channel():
    torch.manual_seed(0)
    weight, bias, spreads = torch.randn(48, 97), torch.randn(48), torch.ones(97)
    spreads[5], weight[:, 5] = 300, weight[:, 5] / 300
    matrix = Int8Matrix(weight, bias, torch.randn(200, 97) * spreads)
    inputs = torch.randn(2, 4, 97) * spreads * torch.tensor([[0], [1e-3], [1], [1e4]])
    found, expected = matrix(inputs), F.linear(inputs, weight, bias)
    assert max(map(gap, found.flatten(0, 1), expected.flatten(0, 1))) < 0.02
    inputs[0, 2, 7] = torch.nan
    assert matrix(inputs)[0, 2].isnan().all() and matrix(inputs)[1].equal(found[1])


@needs_int8
def test_a_cpu_with_only_avx2_halves_blocks_and_saturates_no_sum():
    environment = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}
    printed = subprocess.check_output([sys.executable, "-c", WORST_CASE], env=environment)
    arithmetic, error = printed.split()
    assert arithmetic == b"INT8_HALVED" and float(error) < 0.1


@needs_int8
def test_only_plain_layers_that_read_tokens_are_quantised_and_only_in_the_copy():
    model = nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 8), nn.Flatten(), nn.Linear(192, 2))
    model[1].register_forward_hook(lambda layer, inputs, output: 2 * output)
    twin, images = sharing_weights(model.requires_grad_(False)), calibration_images(8)
    expected = model(images)
    quantise(twin, 8)
    assert twin[0].matrix and type(twin[1]) is nn.Linear and not twin[3].matrix
    assert twin[0].weight is model[0].weight and model(images).equal(expected)
    assert 0 < gap(twin(images), expected) < 0.03


@torch.no_grad()
def test_a_half_block_is_exact_for_half_of_the_patches_and_for_their_copies():
    torch.manual_seed(0)
    block, tokens = (
        timm.models.vision_transformer.Block(32, 4, qkv_bias=True),
        torch.randn(3, 17, 32),
    )
    tokens[:, 2] = tokens[:, 16]
    same = (HalfBlock(block, 4)(tokens) - block(tokens)).abs().amax((0, 2)) < 1e-5
    assert same.nonzero().flatten().tolist() == [0, 1, 2, 3, 6, 8, 9, 11, 14, 16]


@needs_int8
@torch.no_grad()
def test_half_blocks_give_an_image_the_same_features_in_any_batch():
    encoder = source_encoder(ModelSettings(pretrained=False), None, 0)[0]
    images, keys = calibration_images(160).flip(3)[:5], set()
    for name in ("cpu", "cpu-int8", "cpu-int8-half"):
        vars(encoder.on(name)).pop("key", None)
        keys.add(encoder.key)
    found = encoder.infer(images)
    assert len(keys) == 3 and isinstance(encoder._int8.model.blocks[-1], HalfBlock)
    assert encoder.infer(images[2:3]).equal(found[2:3])
    assert 1e-3 < gap(found[:2], encoder(images[:2])) < 0.05


@pytest.mark.parametrize(
    ("name", "tried", "features", "expected"),
    [
        ("auto", True, "avx2 vnni avx512_bf16", Arithmetic.BFLOAT16),
        ("auto", True, "avx2 vnni", Arithmetic.INT8),
        ("auto", True, "avx2", Arithmetic.INT8_HALVED),
        ("auto", True, "neon", Arithmetic.USUAL),
        ("auto", False, "avx2 vnni avx512_bf16", Arithmetic.USUAL),
        ("cpu", True, "avx2 vnni avx512_bf16", Arithmetic.USUAL),
        ("CPU-int8", False, "avx2 vnni avx512_bf16", Arithmetic.INT8),
        ("cpu-int8", True, "neon", Arithmetic.USUAL),
    ],
)
def test_the_arithmetic_follows_the_cpu(monkeypatch, name, tried, features, expected):
    has = dict.fromkeys(features.split(), True)
    monkeypatch.delenv("ONEDNN_MAX_CPU_ISA", raising=False)
    monkeypatch.setattr(device, "pick_device", lambda name: torch.device("cpu"))
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: has)
    monkeypatch.setattr(device, "has_int8", lambda: "avx2" in has)
    monkeypatch.setattr(device, "has_vnni", lambda: "vnni" in has)
    assert device.pick_arithmetic(name, tried=tried) == expected
