"""A trained model's answers on the source's images, which show whether it was read as meant."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch.nn.functional as F
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from tada.data.sample import Sample
from tada.data.taxonomy import class_key
from tada.encoders.embedding import embed
from tada.encoders.encoder import load_encoder
from tada.encoders.spec import EncoderSpec
from tada.package.contents import Contents
from tada.runtime.console import notices
from tada.runtime.errors import TadaError
from tada.runtime.wording import counted

LEAST_RECALL, STANDARD_ERRORS = 0.6, 3
"""What another order of the classes must reach, and lead by, to be taken for the right one."""


def score_checkpoint(
    contents: Contents, samples: Sequence[Sample], cache: Path, device: str
) -> None:
    """Check a head that came with the model, as a site will rebuild both, on cached features."""
    spec = EncoderSpec(**{key: contents.header[key] for key in EncoderSpec.model_fields})
    labelled = [sample for sample in samples if sample.label and sample.split == "train"]
    if not (spec.trained_head and labelled):
        return
    weights = {name: tensor.cpu().numpy() for name, tensor in contents.parts["backbone"].items()}
    found = embed(load_encoder(spec, weights, device), labelled, cache)
    rows = [row for row in range(len(labelled)) if row not in found.unreadable]
    scaling, keys = contents.parts["features"], [class_key(name) for name in contents.classes]
    features = (found.features[0, rows] - scaling["mean"]) / scaling["scale"]
    labels = np.array([keys.index(class_key(str(labelled[row].label))) for row in rows])
    check_answers(F.linear(features, **contents.parts["head"]), labels, contents.classes)


def check_answers(logits: Tensor, labels: np.ndarray, classes: Sequence[str]) -> None:
    """Print the score, and raise if the outputs clearly stand for the classes in another order."""
    if not len(labels):
        return
    counts = np.zeros((len(classes), len(classes)))
    np.add.at(counts, (labels, logits.argmax(1).cpu().numpy()), 1)
    sizes, given = counts.sum(1), np.arange(len(classes))
    recalls, present = counts / sizes.clip(min=1)[:, None], sizes > 0
    balanced = recalls.diagonal()[present].mean()
    notices.print(
        f"On the source's {counted(len(labels), 'image')}, the checkpoint has an accuracy of "
        f"{counts.trace() / len(labels):.1%}, and a balanced accuracy of {balanced:.1%}."
    )
    _, best = linear_sum_assignment(recalls + 1e-9 * np.eye(len(classes)), maximize=True)
    if (moved := present & (best != given)).any():
        better, stated = recalls[given, best][moved], recalls.diagonal()[moved]
        error = np.sqrt(((better + stated) / sizes[moved]).sum())
        if better.mean() > LEAST_RECALL and (better - stated).sum() > STANDARD_ERRORS * error:
            order = ", ".join(classes[row] for row in best.argsort())
            raise TadaError(
                "model.classes is not in the order of the checkpoint's outputs: the balanced "
                f"accuracy would be {recalls[given, best][present].mean():.1%} with "
                f"`classes: [{order}]`. Write that, or mend the source's labels."
            )
    if balanced < 1 / len(classes) + 0.1:
        notices.print(
            "Warning: that is hardly better than guessing. Check that model.size, model.mean, "
            "model.std and model.activation are those that the checkpoint was trained with."
        )
