"""The papers' way: TADA's losses through BackPACK, on the whole network, for 15 epochs.

    python benchmarks/speed_fine_tuning.py TABLE PACKAGE OUT

It is as lean as that can be: an epoch takes each training image forward and backward once, and its
pseudo-label comes from that same pass. There is no validation, calibration or report.
"""

import sys
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from tada.adaptation.head import Head
from tada.adaptation.network import Network
from tada.adaptation.objective import Batch, Objective
from tada.adaptation.pool import hard
from tada.adaptation.roles import Roles
from tada.adaptation.site_model import Decision
from tada.adaptation.weights import BACKBONE, EXCLUDED, adapt, classify
from tada.data import DataSettings, read_samples
from tada.encoders.augment import DRAWS, augment
from tada.encoders.embedding import load_pixels
from tada.package.file import Package
from tada.recipe import Recipe
from tada.scores.tables import write_predictions
from tada.tasks.classification.inference import predict_samples
from tada.tasks.classification.model import Classifier
from tada.tasks.classification.source_weights import source_weights

EPOCHS, BATCH = 15, 32
RECIPE = Recipe.model_validate(
    {"method": "tada", "training": {"depth": "all", "gradients": "backpack"}}
)


def fine_tune(table: Path, package: Package, out: Path) -> None:
    """Write ``model.safetensors`` and ``predictions.csv`` to ``out``."""
    torch.manual_seed(0)
    network, taxonomy = Network(package), package.taxonomy
    device = network.device
    samples = read_samples(DataSettings(data=table), known=taxonomy.known)
    train = [sample for sample in samples if sample.split == "train"]
    classes = taxonomy.classes(sample.label for sample in train if sample.label)
    labels = torch.tensor([[s.label == name for name in classes] for s in train], device=device)
    pixels = torch.from_numpy(np.array(load_pixels(network.backbone, train))).to(device)

    weights = network.tensors(source_weights(package, classes, RECIPE))
    weights = {k: v.requires_grad_() for k, v in weights.items()}
    rates = {True: RECIPE.training.backbone_learning_rate, False: RECIPE.training.learning_rate}
    optimiser = torch.optim.Adam(
        {"params": [v for k, v in weights.items() if k.startswith(BACKBONE) == deep], "lr": rate}
        for deep, rate in rates.items()
    )
    objective = Objective(network, Head(Roles.of(taxonomy, classes, device)), RECIPE)
    for _ in range(EPOCHS):
        for rows in torch.randperm(len(train)).tensor_split(round(len(train) / BATCH)):
            draws = 2 * torch.rand(len(rows), DRAWS, device=device) - 1
            features = network.trace(weights, augment(pixels[rows] / 255, draws))
            batch = _batch(features, classify(weights, adapt(weights, features)), labels[rows])
            optimiser.zero_grad()
            torch.stack(list(objective.terms(weights, batch).values())).sum().backward()
            optimiser.step()

    weights = {name: weight.detach() for name, weight in weights.items()}
    model = Classifier(package, "auto", classes, weights, Decision("adapted", "Fine-tuned."))
    model.save(out / "model.safetensors")
    write_predictions(out / "predictions.csv", samples, *predict_samples(model, samples))


def _batch(features: Tensor, logits: Tensor, labels: Tensor) -> Batch:
    labelled, everyone = labels.any(1), torch.ones_like(logits[:, 0])
    allowed, possible = labels | ~labelled[:, None], torch.ones_like(labels[0])
    return Batch(
        features=features,
        frozen=features.detach(),
        allowed=allowed,
        supervision=labelled.float(),
        targets=hard(logits.detach().masked_fill(~allowed, EXCLUDED)),
        certainty=everyone,
        trust=everyone,
        possible=possible,
        class_prior=possible / len(possible),
        drawn=len(features),
    )


if __name__ == "__main__":
    table, package, out = map(Path, sys.argv[1:])
    fine_tune(table, Package.load(package), out)
