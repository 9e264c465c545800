"""From JPEG files to features: TADA with an empty cache, against timm with a DataLoader."""

from collections.abc import Callable
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import numpy as np
import timm
import torch
from PIL import Image
from timing import side_by_side
from torch import Tensor
from torch.utils.data import DataLoader
from torchvision import transforms
from torchvision.datasets import ImageFolder

from tada.data import DataSettings, read_samples, synthetic
from tada.encoders.device import pick_device
from tada.encoders.embedding import embed, load_pixels
from tada.encoders.encoder import CPU_BATCH, GPU_BATCH, source_encoder
from tada.recipe import ModelSettings

IMAGES = 256


@torch.no_grad()
def embedding(work: Path) -> dict[str, Any]:
    """The alternative gives the same features, and like TADA skips the blocks after the last tap.

    ``whole_model`` is timm's plain forward pass through all its blocks, and ``bare`` is TADA's on
    pixels that are in memory already. Models are loaded, and int8 is compiled, before the timing.
    """
    device = pick_device()
    _write_tiles(folder := work / "tiles", IMAGES * (1 if device.type == "cpu" else 32))
    samples, settings = read_samples(DataSettings(data=folder)), ModelSettings()
    backbone = source_encoder(settings, None, 0)[0].on("auto")
    steps = backbone.preprocessing
    whole: Any = timm.create_model(settings.backbone, True, img_size=steps.size, num_classes=0)
    whole.eval().to(device)
    transform = transforms.Compose(
        [
            transforms.Resize((steps.size, steps.size), transforms.InterpolationMode.BICUBIC),
            transforms.ToTensor(),
            transforms.Normalize(steps.mean, steps.std),
        ]
    )
    size, workers = CPU_BATCH if device.type == "cpu" else GPU_BATCH, torch.get_num_threads()
    loader = DataLoader(ImageFolder(folder, transform), size, num_workers=workers)
    images = backbone.normalise(
        torch.tensor(np.array(load_pixels(backbone, samples))).to(device) / 255
    )

    def tapped(batch: Tensor) -> Tensor:
        options = {"norm": True, "return_prefix_tokens": True, "output_fmt": "NLC"}
        tokens = whole.forward_intermediates(
            batch, list(backbone.spec.taps), stop_early=True, intermediates_only=True, **options
        )
        return torch.cat(
            [x for patches, first in tokens for x in (first[:, 0], patches.mean(1))], 1
        )

    def loaded(model: Callable[[Tensor], Tensor]) -> Tensor:
        return torch.cat([model(batch.to(device)) for batch, _ in loader]).cpu()

    paths: dict[str, Callable[[], Tensor]] = {
        "ours": lambda: embed(backbone, samples, Path(mkdtemp(dir=work))).features[0],
        "alternative": lambda: loaded(tapped),
        "whole_model": lambda: loaded(whole),
        "bare": lambda: torch.cat([backbone.infer(batch) for batch in images.split(size)]).cpu(),
    }
    details: dict[str, Any] = {"unit": "s", "images": len(samples)}
    details["arithmetic"] = backbone.arithmetic or "usual"
    expected = tapped(next(iter(loader))[0].to(device)).cpu()
    details["difference"] = _gap(embed(backbone, samples[:size], None).features[0], expected)
    if device.type == "cpu":
        int8 = source_encoder(settings, None, 0)[0]
        int8.arithmetic = "int8"
        details |= side_by_side({"int8_start": lambda: int8.infer(images[:1])}, 1)
        details["int8_difference"] = _gap(int8.infer(images[:size]), expected)
        paths["int8"] = lambda: embed(int8, samples, Path(mkdtemp(dir=work))).features[0]
        exact = source_encoder(settings, None, 0)[0]
        paths["float32"] = lambda: embed(exact, samples, Path(mkdtemp(dir=work))).features[0]
    return side_by_side(paths, repeats=5) | details


def _gap(found: Tensor, expected: Tensor) -> float:
    return float((found - expected).norm() / expected.norm())


def _write_tiles(folder: Path, count: int) -> None:
    """Synthetic tiles of 224 pixels."""
    rng = np.random.default_rng(0)
    (folder / "tissue").mkdir(parents=True)
    for number in range(count):
        label = synthetic.CLASSES[number % len(synthetic.CLASSES)]
        tile = synthetic.tile(label, rng, synthetic.SITE_STAINS["site-1"])
        tile = tile.resize((224, 224), Image.Resampling.BICUBIC)
        tile.save(folder / "tissue" / f"{number:05}.jpg", quality=90)
