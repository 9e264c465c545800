"""Weights that may not be passed on: the package has each tensor's digest, and a site its own copy.

Tensors are matched by their values. So any file that holds them will do, in any format or wrapper.
"""

import hashlib
from pathlib import Path

import torch
from torch import Tensor

from tada.encoders.checkpoint import read_tensors
from tada.package.contents import Contents
from tada.package.file import OWN_WEIGHTS, Package, own_weights_path
from tada.runtime.errors import TadaError


def withhold_weights(contents: Contents, original: Path | None) -> None:
    """Put digests in place of the backbone's tensors that the file or folder ``original`` holds."""
    if original is None:
        raise TadaError(
            "With `model.ship_weights: false`, each site needs a file of the same weights. "
            "Give yours as model.checkpoint."
        )
    backbone, held = contents.parts["backbone"], _by_digest(original)
    digests = {name: _digest(t) for name, t in backbone.items() if t.is_floating_point()}
    for name in (n for block in contents.header["blocks"] for n in block if digests[n] not in held):
        raise TadaError(
            f'model.ship_weights: "{name}" is changed when it is loaded from {original}, so the '
            "sites could not verify it. Leave model.size out, or save the model as it is used."
        )
    contents.header["named_weights"] = named = {n: d for n, d in digests.items() if d in held}
    contents.parts["backbone"] = {n: t for n, t in backbone.items() if n not in named}


def verified_weights(package: Package, copy: Path | None) -> dict[str, Tensor]:
    """The tensors that the package names, from the file or folder ``copy``."""
    model, named = package.info.backbone, package.info.named_weights
    if copy is None:
        raise package.info.lacks_weights()
    held = _by_digest(copy)
    if other := [name for name, digest in named.items() if digest not in held]:
        raise TadaError(
            f"{copy} is not the source's {model}: {len(other)} of {len(named)} tensors differ or "
            f'are missing, such as "{other[0]}". Get the same model, in the same revision.'
        )
    return {name: held[digest].float() for name, digest in named.items()}


def with_own_weights(path: Path, copy: Path | None) -> Package:
    """The package at ``path``, made whole. The verified weights are kept beside it from then on."""
    if not (package := Package.load(path)).is_whole:
        arrays = {name: t.numpy() for name, t in verified_weights(package, copy).items()}
        OWN_WEIGHTS.write_arrays(own_weights_path(path, package.digest), arrays, {})
    return Package.load(path)


def _by_digest(path: Path) -> dict[str, Tensor]:
    return {_digest(tensor): tensor for tensor in read_tensors(path).values()}


def _digest(tensor: Tensor) -> str:
    digest = hashlib.sha256(repr(tuple(tensor.shape)).encode())
    digest.update(tensor.to("cpu", torch.float32).flatten().contiguous().numpy().data)
    return digest.hexdigest()
