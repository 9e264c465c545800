"""Which device computes, and at what precision."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from functools import cache

import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from tada.encoders.int8 import has_int8, has_vnni
from tada.runtime.console import notices
from tada.runtime.errors import TadaError


class Arithmetic(StrEnum):
    """How a frozen backbone embeds. Each value is a part of the key that features are cached by."""

    USUAL = ""
    BFLOAT16 = "bfloat16"
    INT8 = "8-bit integers"
    INT8_HALVED = "8-bit integers and half blocks"


IN_8_BITS = {"cpu-int8": Arithmetic.INT8, "cpu-int8-half": Arithmetic.INT8_HALVED}
"""Names for the CPU that ask for an arithmetic, with any backbone."""


def gpus() -> list[str]:
    """The GPUs that PyTorch lists. It also lists those that it cannot use."""
    cards = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    return cards + ["mps"] * torch.backends.mps.is_available()


def pick_device(name: str = "auto") -> torch.device:
    """The named device; for ``auto``, the first GPU that works, else the CPU.

    Picking CUDA turns on PyTorch's deterministic kernels, so that a seed repeats there too.
    """
    wanted = {"cuda": "cuda:0", **dict.fromkeys(IN_8_BITS, "cpu")}.get(name.lower(), name.lower())
    if wanted == "auto":
        wanted = _first_working()
    elif wanted != "cpu":
        _require(name, wanted)
    if wanted.startswith("cuda"):
        torch.use_deterministic_algorithms(True, warn_only=True)
    return torch.device(wanted)


def passed_over() -> list[str]:
    """Why ``auto`` does not take each GPU that comes before its choice."""
    faults = []
    for gpu in gpus():
        if (fault := _fault(gpu)) is None:
            break
        faults.append(fault)
    return faults


@cache
def _first_working() -> str:
    faults = passed_over()
    chosen = [*gpus(), "cpu"][len(faults)]
    for fault in faults:
        notices.print(f"Warning: {fault} Going on with {chosen}.")
    return chosen


def _require(name: str, gpu: str) -> None:
    if gpu not in gpus():
        choices = ", ".join(["auto", *gpus(), "cpu", *IN_8_BITS])
        no_cuda = gpu.startswith("cuda") and not torch.backends.cuda.is_built()
        cause = f": PyTorch {torch.__version__} was built without CUDA" * no_cuda
        raise TadaError(
            f'There is no device "{name}" here{cause}. Set `device` to one of: {choices}.'
        )
    if fault := _fault(gpu):
        raise TadaError(f"{fault} Or set `device: cpu`.")


@cache
def _fault(gpu: str) -> str | None:
    """What goes wrong in a small product and convolution on this GPU, if anything does."""
    try:
        ones = torch.ones(8, 8, 3, 3, device=gpu)
        with torch.no_grad(), mixed_precision(ones.device):
            sums = F.conv2d(ones, ones).flatten(1)
            (sums @ sums).cpu()  # Kernels run in the background: only waiting shows their errors.
    except torch.OutOfMemoryError:
        return f"{gpu} has no free memory. Stop other programs that use it."
    except (RuntimeError, torch.cuda.DeferredCudaCallError) as error:
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        return (
            f"PyTorch {torch.__version__} cannot use {gpu} ({cause}). "
            "Install a build of PyTorch that suits the card and its driver: see docs/gpu.md."
        )
    return None


def takes_bfloat16(name: str) -> bool:
    """Whether ``auto`` is left with a CPU that has bfloat16. Others emulate it, and slowly."""
    limit = os.environ.get("ONEDNN_MAX_CPU_ISA", "").upper()
    allowed = not re.fullmatch(r"SSE41|AVX|AVX2.*|AVX512_CORE(_VNNI)?", limit)
    return (
        _left_with_cpu(name) and allowed and bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    )


def pick_arithmetic(name: str, *, tried: bool) -> Arithmetic:
    """The arithmetic on the named device.

    Args:
        tried: Whether what each costs this backbone in accuracy has been measured, and is small.
    """
    if name.lower() in IN_8_BITS and has_int8():
        return IN_8_BITS[name.lower()]
    if tried and takes_bfloat16(name):
        return Arithmetic.BFLOAT16
    if tried and _left_with_cpu(name) and has_int8():
        return Arithmetic.INT8 if has_vnni() else Arithmetic.INT8_HALVED
    return Arithmetic.USUAL


def _left_with_cpu(name: str) -> bool:
    return name.lower() == "auto" and pick_device(name).type == "cpu"


@contextmanager
def mixed_precision(device: torch.device) -> Iterator[None]:
    """Half precision for the backbone on CUDA. The head is always float32.

    Inference uses float16, whose features are nearest to a CPU's. Training uses bfloat16, which
    needs no loss scaling, and float32 on a GPU without it. It also takes attention as plain
    matrix products, since the fused kernels add up their gradients in no fixed order.
    """
    if device.type != "cuda":
        yield
    elif not torch.is_grad_enabled():
        with torch.autocast("cuda", torch.float16):
            yield
    else:
        native = torch.cuda.get_device_capability(device) >= (8, 0)
        with torch.autocast("cuda", torch.bfloat16, enabled=native), sdpa_kernel(SDPBackend.MATH):
            yield
