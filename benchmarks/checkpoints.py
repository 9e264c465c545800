"""Fine-tune a whole network on labelled images: the kind of model that a user already has.

    python benchmarks/checkpoints.py DATA model.pt

DATA is a folder or a table, as everywhere. The outputs are its classes in alphabetical order.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn
from torchvision.transforms import Normalize

from tada.data import DataSettings, Sample, read_samples
from tada.data.loading import load_image
from tada.encoders.device import takes_bfloat16
from tada.runtime.console import progress, run_command
from tada.runtime.files import replacing

BACKBONE, SIZE = "resnet18.a1_in1k", 112
BATCH_SIZE, PEAK_RATE, SMOOTHING = 32, 1.5e-3, 0.1
FEWEST_EPOCHS, IMAGES_SEEN = 4, 4000


def train(
    samples: Sequence[Sample],
    out: Path,
    *,
    backbone: str = BACKBONE,
    size: int = SIZE,
    pretrained: bool = True,
    epochs: int | None = None,
) -> list[str]:
    """Save the state dict, and return its classes. A small set gets more epochs."""
    samples = [sample for sample in samples if sample.label and sample.split == "train"]
    classes = sorted({str(sample.label) for sample in samples})
    if len(classes) < 2:
        raise SystemExit("Training needs labelled images of at least two classes.")
    labels = torch.tensor([classes.index(str(sample.label)) for sample in samples])
    resized = (load_image(s).resize((size, size), Image.Resampling.BICUBIC) for s in samples)
    images = torch.from_numpy(np.stack([np.asarray(image) for image in resized])).movedim(3, 1)
    normalise = Normalize(IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD)
    loss = nn.CrossEntropyLoss(1 / labels.bincount(), label_smoothing=SMOOTHING)

    torch.manual_seed(0)
    model = timm.create_model(backbone, pretrained=pretrained, num_classes=len(classes)).train()
    batches: list[Tensor] = []
    for _ in range(epochs or max(FEWEST_EPOCHS, IMAGES_SEEN // len(samples))):
        batches += [
            rows for rows in torch.randperm(len(samples)).split(BATCH_SIZE) if len(rows) > 1
        ]
    adam = torch.optim.AdamW(model.parameters())
    cycle = torch.optim.lr_scheduler.OneCycleLR(adam, PEAK_RATE, len(batches))
    with progress("Training", len(batches)) as advance:
        for rows in batches:
            batch, mirrored = normalise(images[rows] / 255), torch.rand(len(rows)) < 0.5
            batch[mirrored] = batch[mirrored].flip(-1)
            with torch.autocast("cpu", enabled=takes_bfloat16("auto")):
                error = loss(model(batch), labels[rows])
            error.backward()
            adam.step()
            adam.zero_grad()
            cycle.step()
            advance(1)
    with replacing(out) as draft:
        torch.save(model.state_dict(), draft)
    return classes


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--backbone", default=BACKBONE, help="a name in timm")
    parser.add_argument("--size", type=int, default=SIZE)
    parser.add_argument("--epochs", type=int)
    parser.add_argument("--pretrained", action=argparse.BooleanOptionalAction, default=True)
    given = vars(parser.parse_args())
    classes = train(read_samples(DataSettings(data=given.pop("data"))), **given)
    print(f"Wrote {given['out']}, with `classes: [{', '.join(classes)}]`.")


if __name__ == "__main__":
    run_command(main)
