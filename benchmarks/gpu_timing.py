"""The timings of ``gpu.py``. TADA and plain PyTorch run one network, with random weights."""

import json
import sys
import time
from collections.abc import Callable, Iterator
from copy import deepcopy
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader
from torchvision import transforms
from torchvision.datasets import ImageFolder

from tada.adaptation.learner import Learner
from tada.adaptation.network import encoder_of
from tada.adaptation.task import initial_state
from tada.data import DataSettings, Sample, read_samples, synthetic
from tada.encoders.device import pick_device
from tada.encoders.embedding import embed, load_pixels
from tada.encoders.encoder import GPU_BATCH, Encoder
from tada.recipe import Recipe
from tada.runtime.console import run_command
from tada.tasks.preparing import prepare

BATCH = 64


def timings(work: Path, name: str, *, small: bool) -> Iterator[tuple[str, object]]:
    device = pick_device(name)
    yield "device", torch.cuda.get_device_name(device) if device.type == "cuda" else str(device)
    yield "torch", torch.__version__
    yield "threads", torch.get_num_threads()
    model = {"pretrained": False, "centred": False} | (
        {"backbone": "test_vit", "size": 32} if small else {}
    )
    each, epochs = (12, 1) if small else (256, 15)
    synthetic.write_scenario(work, train=each, test=0, size=128)
    source, site, unlabelled = (
        read_samples(DataSettings(data=work / f"{table}.csv"))
        for table in ("source", "site-1", "site-3")
    )
    recipe = Recipe.model_validate({"model": model})
    package = prepare(source, recipe, work / "package", cache=work / "cache", device=name)
    backbone, classes = encoder_of(package, name), package.taxonomy.classes([synthetic.NEW_CLASS])
    yield "backbone", f"{package.info.backbone} at {backbone.preprocessing.size} pixels"

    def seconds(function: Callable[[], object], *, plain: bool = False) -> float:
        """Of a second call, since the first loads kernels. Only TADA is held to repeat itself."""
        torch.use_deterministic_algorithms(not plain and device.type == "cuda", warn_only=True)
        for _ in range(2):
            start = time.perf_counter()
            function()
            if device.type != "cpu":
                torch.accelerator.synchronize(device)
        return round(time.perf_counter() - start, 3)

    def empty_cache() -> Path:
        return Path(mkdtemp(dir=work.parent))

    steps = backbone.preprocessing
    resize = transforms.Resize((steps.size, steps.size), transforms.InterpolationMode.BICUBIC)
    files = ImageFolder(work, transforms.Compose([resize, transforms.ToTensor()]), allow_empty=True)
    every = [Sample(file, Path(file), None, file, "train") for file, _ in files.samples]
    yield "embedding: images", len(every)
    yield "embedding: TADA, s", seconds(lambda: embed(backbone, every, empty_cache()))
    yield "embedding: plain, s", seconds(lambda: _embed(backbone, files, half=False), plain=True)
    yield (
        "embedding: plain in half precision, s",
        seconds(lambda: _embed(backbone, files, half=True), plain=True),
    )

    def learner(samples: list[Sample], recipe: Recipe) -> Learner:
        return Learner(package, samples, recipe, classes, cache=empty_cache(), device=name)

    training = {"depth": "all", "epochs": epochs, "batch_size": BATCH}
    deep = Recipe.model_validate({"model": model, "method": "tada", "training": training})
    tuner, state = learner(unlabelled, deep), initial_state(package, classes, deep)
    pixels = torch.from_numpy(np.array(load_pixels(backbone, unlabelled))).to(device)
    yield "adapting: images", len(site)
    yield (
        "adapting: TADA's default, s",
        seconds(lambda: learner(site, recipe).finish(None)),
    )
    yield "adapting: epochs of the whole network", epochs
    yield "adapting: TADA's losses, s", seconds(lambda: tuner.train(state, 2))
    yield "adapting: plain, s", seconds(lambda: _self_train(backbone, pixels, epochs), plain=True)


@torch.no_grad()
def _embed(backbone: Encoder, files: ImageFolder, *, half: bool) -> torch.Tensor:
    device, cuda = backbone.device, backbone.device.type == "cuda"
    loader = DataLoader(files, GPU_BATCH, num_workers=torch.get_num_threads(), pin_memory=cuda)
    with torch.autocast(device.type, enabled=half):
        batches = (backbone.normalise(x.to(device, non_blocking=True)) for x, _ in loader)
        return torch.cat([backbone.pooled(batch) for batch in batches]).cpu()


def _self_train(backbone: Encoder, pixels: torch.Tensor, epochs: int) -> None:
    """Cross-entropy on its own answers, in bfloat16, from pixels that are on the device already."""
    network = deepcopy(backbone).requires_grad_()
    head = nn.Linear(backbone.width, len(synthetic.CLASSES), device=pixels.device)
    optimiser = torch.optim.Adam([*network.parameters(), *head.parameters()], 1e-5)
    for _ in range(epochs):
        for rows in torch.randperm(len(pixels), device=pixels.device).split(BATCH):
            with torch.autocast(pixels.device.type, torch.bfloat16):
                logits = head(network.pooled(network.normalise(pixels[rows] / 255)))
                loss = F.cross_entropy(logits, logits.argmax(1))
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()


def main(device: str, out: str, small: str = "") -> None:
    found = {}
    with TemporaryDirectory() as work:
        for key, value in timings(Path(work, "data"), device, small=bool(small)):
            print(f"{key:<42}{value}")
            found[key] = value
            Path(out).write_text(json.dumps(found, indent=2))


if __name__ == "__main__":
    run_command(lambda: main(*sys.argv[1:]))
