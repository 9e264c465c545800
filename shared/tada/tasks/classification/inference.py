"""A site's model on images that it has not cached."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from tada.data.sample import Sample, UnreadableImage
from tada.runtime.errors import TadaError
from tada.scores.predictions import Predictions
from tada.tasks.registry import AnyModel, load_model

if TYPE_CHECKING:
    from tada.adaptation.site_model import SiteModel


def current_model(site: Path, device: str = "auto") -> AnyModel:
    """The model that the site folder uses now."""
    path = site / "models" / "current.safetensors"
    if not path.exists():
        raise TadaError(
            f"{site} has no model yet. Take part in a run, or adapt with `tada-client adapt`."
        )
    return load_model(path, site / "packages", device)


def predict_samples(
    model: "SiteModel", samples: Sequence[Sample]
) -> tuple[Predictions, dict[int, str]]:
    """Stream the images through the model, so that memory does not grow with their pixels.

    Returns:
        A row for every sample, and by position the cause of each image that could not be read.

    Raises:
        TadaError: If none could be read.
    """
    from tada.adaptation.features import Features

    features = Features(model.network, model.weights, samples, cache=None)
    predictions = model.judge_all(features)
    unreadable = {
        row: str(UnreadableImage(samples[row].path, cause))
        for row, cause in features.unreadable.items()
    }
    if len(unreadable) == len(samples):
        others = f" None of the {len(samples):,} images can be read." * (len(samples) > 1)
        raise TadaError(unreadable[0] + others)
    return predictions, unreadable
