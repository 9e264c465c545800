"""The settings that a whole federation shares: the model, the method and its training."""

from typing import Literal

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from tada.settings import ConfigPath, Settings

Method = Literal["auto", "ucda", "tada", "source-only", "probe", "shot"]


class ModelSettings(Settings):
    """The source model that ``prepare`` builds."""

    backbone: str = "vit_small_patch16_224.dino"
    pretrained: bool = True
    checkpoint: ConfigPath | None = None
    size: PositiveInt = 160
    mpp: PositiveFloat | None = None
    """Microns per pixel of the source images, before resizing."""


class Recipe(Settings):
    """Base of the scenario and federation files, so that both have the same keys."""

    method: Method = "auto"
    seed: NonNegativeInt = 0
    rounds: PositiveInt = 8
    model: ModelSettings = ModelSettings()
    learning_rate: NonNegativeFloat = 1e-3

    def recipe(self) -> "Recipe":
        """These settings without the keys that a subclass adds."""
        return Recipe(**{name: getattr(self, name) for name in Recipe.model_fields})
