"""Temperature scaling, so that a confidence of 0.9 is right nine times in ten."""

import torch
from torch import Tensor


def fit_temperature(logits: Tensor, correct: Tensor, weights: Tensor) -> float:
    """The temperature at which the mean confidence equals the accuracy.

    The accuracy is counted with one more case that is half right, so a few cases that all came out
    right do not make the model certain.

    Args:
        correct: ``(samples,)``, whether, or how likely, each prediction is right.
    """
    accuracy = (weights @ correct.to(weights) + 0.5) / (weights.sum() + 1)
    temperatures = torch.logspace(-1.5, 1.5, 121).tolist()
    confidence = torch.stack([weights @ (logits / t).softmax(1).amax(1) for t in temperatures])
    return temperatures[int((confidence / weights.sum() - accuracy).abs().argmin())]


def patient_folds(patients: Tensor, labels: Tensor, folds: int) -> Tensor:
    """A fold for each sample. A patient stays whole, and each class is dealt round the folds."""
    order = dict.fromkeys(patients[labels.argsort(stable=True)].tolist())
    fold = {patient: place % folds for place, patient in enumerate(order)}
    return labels.new_tensor([fold[patient] for patient in patients.tolist()])
