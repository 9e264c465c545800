"""A card that PyTorch lists and cannot use. With a CUDA build, the refusal is CUDA's own."""

from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import torch

from tada.encoders import device
from tada.runtime.errors import TadaError
from tada_client.checking import preflight

CARD = "cuda:63"


@pytest.fixture(autouse=True)
def listed(monkeypatch):
    monkeypatch.setattr(device, "gpus", lambda: [CARD])
    if not torch.backends.cuda.is_built():
        monkeypatch.setattr(torch.cuda, "_lazy_init", Mock(side_effect=RuntimeError("no driver")))
    device._first_working.cache_clear()
    yield
    device._first_working.cache_clear()


def test_auto_goes_on_with_the_cpu_and_says_why_once(capsys):
    assert device.pick_device("auto") == device.pick_device("AUTO") == torch.device("cpu")
    said = " ".join(capsys.readouterr().err.split())
    assert said.count(f"cannot use {CARD} (") == 1
    assert said.endswith("Going on with cpu.")


def test_a_named_card_is_not_replaced():
    with pytest.raises(TadaError, match=f"cannot use {CARD}.*device: cpu"):
        device.pick_device(CARD)


def test_an_unknown_name_gets_the_choices():
    with pytest.raises(TadaError, match=f'no device "gpu" here. .* auto, {CARD}, cpu, cpu-int8'):
        device.pick_device("gpu")


def test_check_warns():
    site = SimpleNamespace(config=SimpleNamespace(device="auto"))
    (grade, fault), (_, chosen) = preflight._device(site)
    assert grade is preflight.Grade.WARNING
    assert CARD in fault
    assert chosen.startswith("cpu")


def test_training_on_cuda_leaves_out_the_fused_attention_kernels(monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (7, 5))
    cuda = torch.backends.cuda
    fused = (cuda.flash_sdp_enabled, cuda.mem_efficient_sdp_enabled, cuda.cudnn_sdp_enabled)
    with torch.enable_grad(), device.mixed_precision(torch.device("cuda")):
        assert not any(enabled() for enabled in fused)
    assert all(enabled() for enabled in fused)
