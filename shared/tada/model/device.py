"""Which device computes, and at what precision."""

import torch

from tada.errors import TadaError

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


def mixed_precision(device: torch.device) -> torch.autocast:
    """Half precision for the backbone on CUDA. Elsewhere, and for the head, all is float32.

    Inference uses float16, whose features are nearest to a CPU's. Training uses bfloat16, which
    needs no loss scaling, and float32 on a GPU without it.
    """
    if device.type != "cuda":
        return torch.autocast("cpu", enabled=False)
    if not torch.is_grad_enabled():
        return torch.autocast("cuda", torch.float16)
    native = torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.autocast("cuda", torch.bfloat16, enabled=native)
