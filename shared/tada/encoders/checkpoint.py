"""Checkpoints as people save them: in a wrapper, under a prefix, or as a folder."""

import pickle
import re
import zipfile
from collections import Counter, OrderedDict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from tada.runtime.console import notices
from tada.runtime.errors import TadaError

Tensors = dict[str, Tensor]

SUFFIXES = (".safetensors", ".bin", ".pt", ".pth", ".ckpt", ".tar")

_PREFERRED = ("model.safetensors", "model-*-of-*.safetensors", "pytorch_model*.bin")
_WRAPPERS = re.compile(r"(?<![^.])(module|_orig_mod)\.")
"""What DataParallel and torch.compile put into the names."""
_TRAINING = re.compile(r"optim|opt$|sched|scaler|callbacks|loops|rng|hyper_parameters|hparams")
_AVERAGED = re.compile(r"(?<![a-z])(ema|teacher)(?![a-z])")
_SAVE = "Save the model with `torch.save(model.state_dict(), path)`, or as safetensors."


def read_tensors(path: Path) -> Tensors:
    """All the tensors of a file or folder, named by the keys that lead to them. No code is run."""
    if not path.exists():
        raise TadaError(f"{path} does not exist.")
    found: Tensors = {}
    for file in _files(path):
        found |= dict(_flattened(_read(file)))
    if not found:
        raise TadaError(f"{path} is not a plain state dict, and holds none. {_SAVE}")
    return found


def load_into(model: nn.Module, path: Path, described: str) -> Tensors:
    """Give the model all its weights, and return the checkpoint's other tensors, such as a head.

    Args:
        described: The model, for messages.
    """
    saved, own = read_tensors(path), model.state_dict()
    names = {_WRAPPERS.sub("", name): name for name in own}
    needed = [name for name in names if not name.endswith("num_batches_tracked")]
    prefix, *copies = _prefixes(saved, needed)
    misfit = f"model.checkpoint: {path} does not fit {described}"
    if missing := [name for name in needed if prefix + name not in saved]:
        unknown = [key for key in saved if key.removeprefix(prefix) not in names]
        raise TadaError(
            f"{misfit}: it lacks {len(missing)} of that model's {len(needed)} tensors, such as "
            f'"{missing[0]}"' + "".join(f', and has "{key}"' for key in unknown[:1]) + ". Check "
            "model.backbone and model.arguments."
        )
    if copies:
        notices.print(f'{path.name} holds the model more than once. Using "{prefix[:-1]}".')
    for name in (name for name in names if prefix + name in saved):
        given, wanted = saved.pop(prefix + name), own[names[name]].shape
        if given.ndim == len(wanted) == 4 and (given.shape[1], wanted[1]) == (1, 3):
            given = given.float().expand(-1, 3, -1, -1) / 3  # It was trained on grey images.
        if given.shape != wanted:
            key = "size" if re.search("pos_|position", name) else "backbone and model.arguments"
            raise TadaError(
                f'{misfit}: its "{name}" is {tuple(given.shape)}, and the model\'s '
                f"{tuple(wanted)}. Check model.{key}."
            )
        if not given.isfinite().all():
            raise TadaError(f'model.checkpoint: "{name}" in {path} is not finite. Use another.')
        own[names[name]] = given
    model.load_state_dict(own)
    others = tuple(_branch(copy, prefix) for copy in copies if not prefix.startswith(copy))
    rest = {key: tensor for key, tensor in saved.items() if not key.startswith(others)}
    if surplus := _surplus(rest, names, prefix):
        raise TadaError(
            f'{misfit}: it has tensors that the model lacks, such as "{surplus[0]}". '
            "Check model.backbone and model.arguments."
        )
    return rest


def _surplus(rest: Tensors, names: Iterable[str], prefix: str) -> list[str]:
    """What shows a larger model, and no head: more in a list of blocks, or further tokens."""
    lists = {found[1] for name in names if (found := re.match(r"(.+?\.)\d+\.", name))}
    blocks = tuple(prefix + start for start in lists if not re.search("classifier|head", start))
    tokens = re.compile(rf"{re.escape(prefix)}(?!.*mask).*_tokens?")
    return [key for key in rest if key.startswith(blocks) or tokens.fullmatch(key)]


def _prefixes(saved: Tensors, needed: list[str]) -> list[str]:
    """What comes before the model's names: of each whole copy, with averaged weights first."""
    wanted = set(needed)
    starts = ((key, dot.end()) for key in saved for dot in re.finditer(r"^|\.", key))
    counts = Counter(key[:start] for key, start in starts if key[start:] in wanted)
    whole = [prefix for prefix, count in counts.items() if count == len(wanted)]
    whole.sort(key=lambda prefix: not _AVERAGED.search(prefix))
    return whole or [max(counts, key=counts.__getitem__, default="")]


def _branch(copy: str, prefix: str) -> str:
    """The start of ``copy``, to the end of the first name in which it differs from ``prefix``."""
    starts = (copy[: dot.end()] for dot in re.finditer(r"\.", copy))
    return next((start for start in starts if not prefix.startswith(start)), copy)


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    for pattern in _PREFERRED:
        if files := sorted(path.glob(pattern)):
            return files
    files = sorted(file for file in path.glob("[!.]*") if file.suffix in SUFFIXES)
    if len(files) != 1:
        held = ", ".join(file.name for file in files[:5]) or "no file of weights"
        raise TadaError(f"The folder {path} holds {held}. Name the one file to use.")
    return files


def _read(file: Path) -> Any:
    with file.open("rb") as opened:
        start = opened.read(64)
    if start.startswith(b"version https://git-lfs"):
        raise TadaError(f"{file} is only a Git LFS pointer. Fetch the file with `git lfs pull`.")
    try:
        if start[8:9] == b"{":
            return dict(sorted(safetensors.torch.load_file(file).items(), key=_in_natural_order))
        zipped = zipfile.is_zipfile(file)
        classes = torch.serialization.get_unsafe_globals_in_checkpoint(file) if zipped else []
        inert: list[Any] = [(_Keys if "dict" in c.lower() else _Inert, c) for c in classes]
        with torch.serialization.safe_globals(inert), file.open("rb") as opened:
            return torch.load(opened, map_location="cpu", weights_only=True)
    except Exception as error:  # torch.load raises whatever its unpickler meets
        if isinstance(error, pickle.UnpicklingError) or "torchscript" in str(error).lower():
            cause = "is not a plain state dict, and TADA runs no code from a file"
            raise TadaError(f"{file} {cause}. {_SAVE}") from error
        raise TadaError(f"{file} is cut short, or is no PyTorch or safetensors file.") from error


class _Inert:
    """Stands in for any class that a checkpoint names, such as those of a trainer's settings."""

    def __init__(self, *arguments: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        pass


class _Keys:
    """Stands in for a kind of dictionary, which PyTorch's loader fills only if it is a real one."""

    def __new__(cls, *arguments: Any) -> Any:
        return OrderedDict()


def _flattened(content: Any, prefix: str = "", depth: int = 4) -> Iterator[tuple[str, Tensor]]:
    if isinstance(content, Mapping) and depth:
        for key, value in content.items():
            if isinstance(value, Tensor):
                yield _WRAPPERS.sub("", f"{prefix}{key}"), value.detach()
            elif not _TRAINING.search(str(key)):
                yield from _flattened(value, f"{prefix}{key}.", depth - 1)


def _in_natural_order(item: tuple[str, Tensor]) -> str:
    """safetensors sorts its names, and would put layer 10 before layer 2."""
    return re.sub(r"\d+", lambda number: number[0].zfill(9), item[0])
