"""All that a site needs, besides the weights, to rebuild an encoder."""

from typing import Any, Literal

from tada.encoders.preprocessing import Preprocessing
from tada.recipe import Activation
from tada.runtime.errors import TadaError
from tada.runtime.settings import Settings

IMPORTED = "features"
"""The loader that reads features from files."""

HiddenLayer = tuple[Literal["linear", "batch-norm", "layer-norm"] | Activation, int, int]
"""Its kind, and the number of its inputs and outputs."""


class EncoderSpec(Settings):
    """A part of a package's header.

    Attributes:
        loader: The name of an encoder class that is installed at the site.
        backbone: The architecture, as the config names it.
        arguments: For the model's constructor, as JSON.
        options: Whatever else the loader needs, as JSON.
        named_weights: The digest of each tensor that the package leaves to the site's own copy.
        trained_head: Whether the model came with its head, which was then not fitted anew.
        classifier: The model's linear layer whose input is the last layer's features, if any.
        hidden: The layers of a trained head before its last, which the features pass through.
        layers: The modules whose pooled outputs come before the last layer's features.
        taps: The blocks whose outputs are the features; none for the model's own last layer.
        centred: Pool mostly over the middle of the image.
        close_up: If centred, also average with a second pass on the middle. Only the packages of
            release 0.2.0, which do not have this key, were made so.
    """

    loader: str = "timm"
    backbone: str
    arguments: dict[str, Any] = {}
    options: dict[str, Any] = {}
    named_weights: dict[str, str] = {}
    trained_head: bool = False
    classifier: str | None = None
    hidden: tuple[HiddenLayer, ...] = ()
    layers: tuple[str, ...] = ()
    taps: tuple[int, ...] = ()
    centred: bool = False
    close_up: bool = True
    preprocessing: Preprocessing

    @property
    def reads_images(self) -> bool:
        return self.loader != IMPORTED

    def lacks_weights(self) -> TadaError:
        return TadaError(
            f"The package does not hold the weights of {self.backbone}, which may not be passed "
            "on. Get your own copy, and give its file or folder as `weights:` in the site's config."
        )
