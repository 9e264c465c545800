"""The default method's constants."""

from typing import Annotated

from pydantic import Field, NonNegativeFloat, PositiveFloat

from tada.runtime.settings import Settings


class Options(Settings):
    """docs/method.md explains each."""

    shift_scale: PositiveFloat = 0.05
    evenness: Annotated[float, Field(gt=0, le=1)] = 0.25
    source_decay: Annotated[float, Field(ge=0, le=1)] = 0.5
    label_noise: PositiveFloat = 0.25
    logit_spread: PositiveFloat = 1.4
    anchor_lift: PositiveFloat = 0.12
    guess_weight: PositiveFloat = 0.04
    penalty: PositiveFloat = 2.2
    label_weight: PositiveFloat = 10.0
    sharpness: PositiveFloat = 20.0
    clean_above: float = 0.79
    shift_allowance: NonNegativeFloat = 0.1
    clean_width: PositiveFloat = 0.03
    cluster_weight: NonNegativeFloat = 4.0
    noise: NonNegativeFloat = 1.0

    def novelty(self, shift: float | None) -> float:
        """From 0 to 1: the part of a move of a site's mean that is put down to its laboratory.

        Args:
            shift: The mean square per feature that no class mix explains; None if unknown.
        """
        shift = self.assumed(shift)
        return shift / (shift + self.shift_scale)

    def assumed(self, shift: float | None) -> float:
        """An unknown shift is taken as the one whose novelty is one half."""
        return self.shift_scale if shift is None else shift
