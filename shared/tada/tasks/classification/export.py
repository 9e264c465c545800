"""A site's model in files that stand alone: safetensors for TADA, and ONNX for any runtime."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import torch

from tada.adaptation.site_model import SiteModel
from tada.adaptation.task import task_for
from tada.data.synthetic import CLASSES, tile
from tada.encoders.onnx import onnx_runtime, traced
from tada.package.file import Package, PackageInfo
from tada.runtime.errors import TadaError
from tada.runtime.files import Format, digest_of, replacing
from tada.runtime.settings import validate
from tada.tasks.classification.model import Classifier

FORMAT = Format("exported model", 1)

TOLERANCE = 1e-3
"""The most that a probability from ONNX Runtime may differ from ours."""

_FROM_PACKAGE = ("backbone/", "features/")
_ONNX_BYTES = 2 * 10**9


def describe(model: Classifier) -> dict[str, Any]:
    """What a caller needs to feed the model and to read its answer."""
    preprocessing = model.preprocessing
    answer = {
        "classes": list(model.classes),
        "output": "probabilities: float32 (batch, classes)",
        "review_below": model.calibration.review_below,
        **model.described(),
    }
    if not (info := model.package.info).reads_images:
        return answer | info.arguments | {"input": "features: float32 (batch, width)"}
    return answer | {
        "size": preprocessing.size,
        "resize": "the whole image to size x size, bicubic with antialiasing, as Pillow does",
        "mean": list(preprocessing.mean),
        "std": list(preprocessing.std),
        "input": "images: float32 (batch, 3, size, size), RGB, (pixels / 255 - mean) / std",
        "source_size": preprocessing.source_size,
        "mpp": preprocessing.mpp,
    }


def write_safetensors(model: Classifier, path: Path) -> None:
    """Every weight that predicting needs, without the source's head and gradient statistics."""
    package = model.package
    arrays = {k: v for k, v in package.arrays.items() if k.startswith(_FROM_PACKAGE)}
    own, fields = model.stored()
    fields |= describe(model) | {"info": package.info.model_dump(mode="json")}
    FORMAT.write_arrays(path, arrays | own, fields)


def read_safetensors(path: Path, device: str = "auto") -> SiteModel:
    """The exported file stands in for the package, since it holds the backbone as it was tuned."""
    arrays, fields = FORMAT.read_arrays(path)
    frozen = {name: arrays.pop(name) for name in list(arrays) if name.startswith(_FROM_PACKAGE)}
    package = Package(
        validate(PackageInfo, fields["info"], place=str(path)), frozen, digest_of(path)
    )
    return task_for(package.info.task).model().of(package, arrays, fields, device)


def write_onnx(
    model: Classifier, path: Path, pixels: np.ndarray | None = None, *, unfamiliar: bool = False
) -> float:
    """Export a model, and keep the file only if ONNX Runtime agrees with it.

    Args:
        pixels: ``(images, 3, size, size)`` bytes to compare the two on; by default synthetic tiles.
        unfamiliar: Whether to add that flag as a second output.

    Returns:
        The largest difference between two probabilities.
    """
    if model.device != "cpu":
        model = model.of(model.package, *model.stored(), "cpu")
    if pixels is None:
        rng = np.random.default_rng(0)
        pixels = np.stack([model.preprocessing.pixels(tile(label, rng)) for label in CLASSES])
    runtime, module = onnx_runtime(), model.module
    if sum(tensor.nbytes for tensor in module.state_dict().values()) > _ONNX_BYTES:
        raise TadaError("This model is over ONNX's 2 GB for one file. Export it with --no-onnx.")
    if model.package.info.reads_images:
        name, images = "images", model.network.backbone.normalise(torch.from_numpy(pixels) / 255)
    else:
        source = model.network.part("features")
        draws = torch.randn(len(pixels), len(source["mean"]), generator=torch.Generator())
        name, images = "features", source["mean"] + source["scale"] * draws
    example = torch.zeros(2, *images.shape[1:])
    exported = model.flagging_module if unfamiliar else module
    outputs = ["probabilities", "unfamiliar"] if unfamiliar else ["probabilities"]
    program = traced(exported, example, name, output_names=outputs, dynamic_shapes=({0: "batch"},))
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with this machine's paths in them
    program.model.metadata_props["tada"] = json.dumps(FORMAT.stamp(describe(model)))
    with replacing(path) as draft, torch.no_grad():
        program.save(draft, external_data=False)
        session = runtime.InferenceSession(draft, providers=["CPUExecutionProvider"])
        (theirs,) = session.run(["probabilities"], {name: images.numpy()})
        difference = float(np.abs(theirs - module(images).numpy()).max())
        if not difference <= TOLERANCE:
            raise TadaError(
                f"ONNX Runtime's probabilities differ from TADA's by {difference:.2g}, so {path} "
                "was not written. Export with --no-onnx."
            )
    return difference
