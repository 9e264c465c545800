"""The section ``nuclei`` of a config."""

from typing import Annotated

from pydantic import Field, PositiveFloat, PositiveInt

from tada.runtime.settings import Settings


class NucleiSettings(Settings):
    """The network, its training at the source, and what sites do to images."""

    stages: Annotated[int, Field(ge=3, le=5)] = 4
    width: Annotated[int, Field(ge=4, le=256)] = 32
    crop: Annotated[int, Field(ge=64, le=1024, multiple_of=32)] = 96
    source_steps: PositiveInt = 3000
    source_batch_size: Annotated[int, Field(ge=2, le=1024)] = 8
    source_learning_rate: PositiveFloat = 3e-3
    encoder_learning_rate: PositiveFloat = 1e-3
    match_stain: bool = True
