"""A second device for PyTorch, which computes on the CPU and notes what CUDA or MPS would refuse.

Importing this changes PyTorch for the rest of the process, so tests run it as a program.
"""

import inspect
import linecache
from functools import partial

import torch
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

_setup_privateuseone_for_python_backend("fake")
torch.fake.get_amp_supported_dtype = lambda: [torch.float16]
torch.fake.get_rng_state = lambda device="fake": torch.get_rng_state()
torch.fake.set_rng_state = lambda state, device="fake": None
torch.autograd.set_multithreading_enabled(False)

NAME = "fake:0"
CPU, aten = torch.device("cpu"), torch.ops.aten
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}

faults: set[str] = set()
"""Each with the line of TADA that led to it. The work goes on, so that one run finds them all."""


class FakeTensor(torch.Tensor):
    """Claims to be on the device. The tensor that is ``held`` is on the CPU."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        layout = {"strides": values.stride(), "storage_offset": values.storage_offset()}
        self = cls._make_wrapper_subclass(
            cls, values.shape, dtype=values.dtype, device=NAME, **layout
        )
        self.held = values
        return self

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return compute(operation, *args, **kwargs or {})

    def __tensor_flatten__(self):
        return ["held"], None

    @staticmethod
    def __tensor_unflatten__(parts, *_):
        return FakeTensor(parts["held"])

    def tolist(self):
        return self.held.tolist()


def compute(operation, *args, **kwargs):
    check_inputs(operation, args, kwargs)
    plain_args, plain_kwargs = tree_map_only(FakeTensor, lambda x: x.held, (args, kwargs))
    if "device" in kwargs:
        plain_kwargs["device"] = CPU
    result = operation(*plain_args, **plain_kwargs)
    if kwargs.get("device") == CPU:
        return result
    given = tree_leaves((args, kwargs)) if operation._schema.is_mutable else []
    changed = {id(x.held if isinstance(x, FakeTensor) else x): x for x in given}

    def on_device(values):
        if (target := changed.get(id(values))) is None:
            if values.dtype == torch.float64:
                note("float64, which MPS lacks", unless="quantile(")  # That knows about MPS.
            return FakeTensor(values)
        if (target.shape, target.stride()) != (values.shape, values.stride()):
            with torch._C._DisableTorchDispatch():  # As after squeeze_ or resize_.
                target.data = FakeTensor(values)
        return target

    return tree_map_only(torch.Tensor, on_device, result)


def check_inputs(operation, args, kwargs):
    """A tensor on the CPU may only be copied, index the device's, or have no dimensions."""
    kind = operation.overloadpacket
    if kind is aten.copy_:
        return
    if kind in INDEXING:
        args = args[0], args[2:]
    for given in tree_leaves((args, kwargs)):
        if isinstance(given, torch.Generator):
            note(f"{kind} draws on the device from a generator of the CPU")
        elif isinstance(given, torch.Tensor) and given.is_cpu and given.ndim:
            note(f"{kind} mixes devices")


def note(fault, unless=None):
    frame = inspect.currentframe()
    while frame.f_back and not frame.f_globals["__name__"].startswith("tada"):
        frame = frame.f_back
    file, line = frame.f_code.co_filename, frame.f_lineno
    if not (unless and unless in linecache.getline(file, line)):
        faults.add(f"{file}:{line}: {fault}")


def copy(source, target, non_blocking=False):
    return compute(aten.copy_.default, target, source)


# These reach the backend itself, since they take no tensor of the device or bypass its class.
KERNELS = torch.library.Library("aten", "IMPL")
KERNELS.impl("_copy_from", copy, "PrivateUse1")
KERNELS.impl("convolution_overrideable", partial(compute, aten.convolution.default), "PrivateUse1")
for factory in (aten.empty.memory_format, aten.empty_strided.default):
    KERNELS.impl(factory, partial(compute, factory), "PrivateUse1")
for family in (aten.arange, aten.eye, aten.linspace):
    for overload in {"default", "start", "start_step", "m"}.intersection(family.overloads()):
        factory = getattr(family, overload)
        KERNELS.impl(factory, partial(compute, factory), "PrivateUse1")
