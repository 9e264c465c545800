"""From JPEG files to features: TADA with an empty cache, against timm with a DataLoader."""

from functools import partial
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import numpy as np
import timm
import torch
from PIL import Image
from published import markdown, publish
from timing import AVX2, VNNI, in_new_process, side_by_side
from torch import Tensor
from torch.utils.data import DataLoader
from torchvision import transforms
from torchvision.datasets import ImageFolder

from tada.data import DataSettings, read_samples, synthetic
from tada.encoders.device import pick_device
from tada.encoders.embedding import embed
from tada.encoders.encoder import CPU_BATCH, GPU_BATCH, Encoder, source_encoder
from tada.recipe import ModelSettings

IMAGES = 128

ON_A_CPU = {
    "As it is": ({}, ["auto", "cpu"]),
    "Kept to AVX-512 VNNI": (VNNI, ["auto"]),
    "Kept to AVX2": (AVX2, ["auto", "cpu-int8"]),
}
"""Each environment, and the devices that are timed in it."""


def embedding(work: Path) -> dict[str, Any]:
    """With ``device: auto``; and under ``paths``, also with other devices and on older CPUs."""
    on_cpu = pick_device().type == "cpu"
    _write_tiles(work / "tiles", IMAGES * (1 if on_cpu else 64))
    settings = ON_A_CPU if on_cpu else {"As it is": ({}, ["auto"])}
    paths: list[dict[str, Any]] = [
        {"cpu": name} | found
        for name, (environment, devices) in settings.items()
        for found in in_new_process(environment, _against_timm, work, devices)
    ]
    lines = (
        (
            path["cpu"],
            f"`{path['device']}`",
            path["arithmetic"] or ("float32" if on_cpu else "float16"),
            *(round(path["images"] / path[side]) for side in ("ours", "alternative")),
            f"{path['alternative'] / path['ours']:.2f}",
            f"{path['difference']:.1%}",
        )
        for path in paths
    )
    header = "CPU", "`device`", "Arithmetic", "TADA", "timm", "Ratio", "Features differ by"
    publish("speed.md", "embedding", markdown(header, lines))
    on_avx2 = [path for path in paths if path["cpu"] == "Kept to AVX2"]
    return paths[0] | {"paths": paths} | ({"avx2": on_avx2[0]} if on_avx2 else {})


@torch.no_grad()
def _against_timm(work: Path, devices: list[str]) -> list[dict[str, Any]]:
    """Like TADA, timm skips the blocks after the last tap. Both are warmed up before the timing."""
    device, folder, settings = pick_device(), work / "tiles", ModelSettings(centred=False)
    samples = read_samples(DataSettings(data=folder))
    backbones = {name: source_encoder(settings, None, 0)[0].on(name) for name in devices}
    steps, taps = backbones["auto"].preprocessing, list(backbones["auto"].spec.taps)
    model: Any = timm.create_model(settings.backbone, True, img_size=steps.size, num_classes=0)
    model.eval().to(device)
    transform = transforms.Compose(
        [
            transforms.Resize((steps.size, steps.size), transforms.InterpolationMode.BICUBIC),
            transforms.ToTensor(),
            transforms.Normalize(steps.mean, steps.std),
        ]
    )
    size, workers = CPU_BATCH if device.type == "cpu" else GPU_BATCH, torch.get_num_threads()
    tiles = ImageFolder(folder, transform)
    loader = DataLoader(
        tiles, size, num_workers=workers, persistent_workers=True, multiprocessing_context="fork"
    )

    def tapped(batch: Tensor) -> Tensor:
        options = {"norm": True, "return_prefix_tokens": True, "output_fmt": "NLC"}
        tokens = model.forward_intermediates(
            batch.to(device), taps, stop_early=True, intermediates_only=True, **options
        )
        return torch.cat([x for rest, first in tokens for x in (first[:, 0], rest.mean(1))], 1)

    def ours(backbone: Encoder, count: int = len(samples)) -> Tensor:
        return embed(backbone, samples[:count], Path(mkdtemp(dir=work))).features[0]

    tapped(first := next(iter(loader))[0])
    exact = source_encoder(settings, None, 0)[0](first)
    gaps = {name: _gap(ours(backbone, size), exact) for name, backbone in backbones.items()}
    paths = {name: partial(ours, backbone) for name, backbone in backbones.items()}
    seconds = side_by_side(
        paths | {"timm": lambda: torch.cat([tapped(batch) for batch, _ in loader]).cpu()}, 3
    )
    return [
        {"ours": seconds[name], "alternative": seconds["timm"], "unit": "s", "device": name}
        | {"images": len(samples), "arithmetic": backbone.arithmetic, "difference": gaps[name]}
        for name, backbone in backbones.items()
    ]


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
