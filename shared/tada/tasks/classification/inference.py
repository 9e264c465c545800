"""A site's classifier on images that it has not cached."""

from collections.abc import Sequence

import numpy as np
import torch

from tada.adaptation.features import Features
from tada.data.sample import Sample, UnreadableImage
from tada.runtime.errors import TadaError
from tada.scores.predictions import Predictions
from tada.tasks.classification.model import Classifier


def predict_vectors(model: Classifier, vectors: np.ndarray) -> Predictions:
    """For a model of imported features: one vector, or a row for each image."""
    vectors, width = np.atleast_2d(vectors), model.network.backbone.width
    if vectors.shape[1:] != (width,):
        raise TadaError(f"This model reads features of shape (rows, {width}), not {vectors.shape}.")
    return model.predictions(model.network.standardise(torch.tensor(vectors).float()))


def predict_samples(
    model: Classifier, samples: Sequence[Sample], features: Features | None = None
) -> tuple[Predictions, dict[int, str]]:
    """Stream the images through the model, so that memory does not grow with their pixels.

    Args:
        features: The samples', for a caller that needs them too.

    Returns:
        A row for every sample, and by position the cause of each image that could not be read.

    Raises:
        TadaError: If none could be read.
    """
    features = features or Features(model.network, model.weights, samples, cache=None)
    predictions = model.predict_features(features)
    unreadable = {
        row: str(UnreadableImage(samples[row].path, cause))
        for row, cause in features.unreadable.items()
    }
    if len(unreadable) == len(samples):
        others = f" None of the {len(samples):,} images can be read." * (len(samples) > 1)
        raise TadaError(unreadable[0] + others)
    return predictions, unreadable
