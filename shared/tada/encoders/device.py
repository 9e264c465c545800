"""Which device computes, and at what precision."""

from contextlib import AbstractContextManager, nullcontext

import torch

from tada.runtime.errors import TadaError

INT8 = "cpu-int8"
"""The CPU, with a site's frozen backbone in 8-bit integers."""


def pick_device(name: str = "auto") -> torch.device:
    """The named device; for ``auto``, CUDA if there is one, else Apple's MPS, else the CPU.

    Picking CUDA turns on PyTorch's deterministic kernels, so that a seed repeats there too.
    """
    present = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    present += ["mps"] * torch.backends.mps.is_available() + ["cpu"]
    wanted = {"auto": present[0], "cuda": "cuda:0", INT8: "cpu"}.get(name.lower(), name.lower())
    if wanted not in present:
        choices = ", ".join(["auto", *present, INT8])
        raise TadaError(f'There is no device "{name}" here. Set `device` to one of: {choices}.')
    if wanted.startswith("cuda"):
        torch.use_deterministic_algorithms(True, warn_only=True)
    return torch.device(wanted)


def takes_bfloat16(name: str) -> bool:
    """Whether ``auto`` is left with a CPU that has bfloat16. Others emulate it, and slowly."""
    on_cpu = name.lower() == "auto" and pick_device(name).type == "cpu"
    return on_cpu and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def mixed_precision(device: torch.device) -> AbstractContextManager[object]:
    """Half precision for the backbone on CUDA. The head is always float32.

    Inference uses float16, whose features are nearest to a CPU's. Training uses bfloat16, which
    needs no loss scaling, and float32 on a GPU without it.
    """
    if device.type != "cuda":
        return nullcontext()
    if not torch.is_grad_enabled():
        return torch.autocast("cuda", torch.float16)
    native = torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.autocast("cuda", torch.bfloat16, enabled=native)
