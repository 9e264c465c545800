"""All that a site needs, besides the weights, to rebuild an encoder."""

from typing import Any

from tada.encoders.preprocessing import Preprocessing
from tada.runtime.settings import Settings

IMPORTED = "features"
"""The loader that reads features from files."""


class EncoderSpec(Settings):
    """A part of a package's header.

    Attributes:
        loader: The name of an encoder class that is installed at the site.
        backbone: The architecture, as the config names it.
        arguments: For the model's constructor, as JSON.
        options: Whatever else the loader needs, as JSON.
        layers: The modules whose pooled outputs come before the last layer's features.
        taps: The blocks whose outputs are the features; none for the model's own last layer.
        centred: Average with a second pass on a close-up of the middle, and pool mostly over it.
    """

    loader: str = "timm"
    backbone: str
    arguments: dict[str, Any] = {}
    options: dict[str, Any] = {}
    layers: tuple[str, ...] = ()
    taps: tuple[int, ...] = ()
    centred: bool = False
    preprocessing: Preprocessing

    @property
    def reads_images(self) -> bool:
        return self.loader != IMPORTED
