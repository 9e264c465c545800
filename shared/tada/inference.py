"""A site's model on images that it has not cached."""

from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from tada.console import progress
from tada.data import Sample
from tada.data.images import UnreadableImage, load_image
from tada.errors import TadaError
from tada.predictions import Predictions

if TYPE_CHECKING:
    from tada.site_model import SiteModel


def current_model(site: Path, device: str = "auto") -> "SiteModel":
    """The model that the site folder uses now."""
    path = site / "models" / "current.safetensors"
    if not path.exists():
        raise TadaError(
            f"{site} has no model yet. Take part in a run, or adapt with `tada-client adapt`."
        )
    from tada.site_model import SiteModel

    return SiteModel.load(path, site / "packages", device)


def predict_samples(
    model: "SiteModel", samples: Sequence[Sample]
) -> tuple[Predictions, dict[int, str]]:
    """Stream the images through the model, so that memory does not grow with their pixels.

    Returns:
        A row for every sample, and by position the cause of each image that could not be read.

    Raises:
        TadaError: If none could be read.
    """
    unreadable: dict[int, str] = {}
    with progress("Predicting", len(samples)) as advance:

        def readable() -> Iterator[Image.Image]:
            for index, sample in enumerate(samples):
                try:
                    yield load_image(sample)
                except UnreadableImage as error:
                    unreadable[index] = str(error)
                advance(1)

        images = readable()
        if (first := next(images, None)) is None:
            others = f" None of the {len(samples):,} images can be read." * (len(samples) > 1)
            raise TadaError(unreadable[0] + others)
        found = model.predict(chain([first], images))
    read = np.ones(len(samples), bool)
    read[list(unreadable)] = False

    def spread(values: np.ndarray, missing: float) -> np.ndarray:
        full = np.full((len(samples), *values.shape[1:]), missing, values.dtype)
        full[read] = values
        return full

    predictions = Predictions(
        found.classes,
        spread(found.probabilities, np.nan),
        spread(found.uncertainty, np.nan),
        spread(found.review, True),
        spread(found.unfamiliar, False),
    )
    return predictions, unreadable
