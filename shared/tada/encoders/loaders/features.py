"""In place of a network: features that were extracted elsewhere, and are read from files."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import numpy as np
from torch import Tensor, nn

from tada.data.feature_files import FeatureFile, read_features
from tada.data.sample import Sample, UnreadableImage
from tada.encoders.encoder import Encoder
from tada.encoders.spec import IMPORTED, EncoderSpec
from tada.recipe import ModelSettings
from tada.runtime.errors import TadaError


class ImportedFeatures(Encoder):
    """Its ``arguments`` are the ``width`` of the source's features, and their ``extractor``."""

    @classmethod
    def build(cls, spec: EncoderSpec, *, pretrained: bool) -> nn.Module:
        return nn.Identity()

    @classmethod
    def at_source(
        cls, loader: str, settings: ModelSettings, source_size: int | None
    ) -> tuple[Self, dict[str, Tensor] | None]:
        if "width" not in settings.arguments:
            raise TadaError(
                f'model.backbone is "{IMPORTED}", and the source has no labelled .h5 or .npy '
                "file of features that can be read."
            )
        return cls(cls.specify(loader, settings, source_size), nn.Identity()), None

    def blank(self) -> Tensor:
        return self.mean.new_zeros(1, self.spec.arguments["width"])

    def normalise(self, pixels: Tensor) -> Tensor:
        raise TadaError(
            "This model reads features from .h5 or .npy files, and no images. "
            "Extract them as the source did."
        )

    def forward(self, images: Tensor) -> Tensor:
        return images

    def read(self, samples: Sequence[Sample]) -> tuple[np.ndarray, dict[int, str]]:
        """The features and the causes, as from :func:`read_features`."""
        ours = self.spec.arguments.get("extractor")
        for file in _readable([sample.path for sample in samples]):
            if ours and file.extractor not in ("", ours):
                raise TadaError(
                    f'{file.path} was extracted with "{file.extractor}", and the source\'s '
                    f'features with "{ours}". Extract them with "{ours}".'
                )
        return read_features(samples, self.width)


def measured(samples: Sequence[Sample]) -> dict[str, Any]:
    """The encoder's arguments, from the source's first file that can be read."""
    first = next(_readable([sample.path for sample in samples]), None)
    return {"width": first.width, "extractor": first.extractor} if first else {}


def _readable(paths: Sequence[Path]) -> Iterator[FeatureFile]:
    for path in dict.fromkeys(paths):
        with suppress(UnreadableImage):
            yield FeatureFile.at(path)


ENCODER = ImportedFeatures
