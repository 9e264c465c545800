"""Where simulated sites run, and what they may use there. It never changes what they compute."""

from typing import Literal, Self

from pydantic import PositiveFloat, PositiveInt, model_validator

from tada.runtime.settings import Settings


class Engine(Settings):
    name: Literal["local", "ray"] = "local"
    """In turn in this process, or side by side in Ray's workers."""
    memory: PositiveFloat = 3
    """The gigabytes beyond which a process stops keeping its sites' features between rounds."""
    address: str | None = None
    """``HOST:PORT`` of a running Ray cluster. Without it, one is started on this machine."""
    cpus: PositiveInt | None = None
    """For each worker. By default the workers divide the cluster between them."""
    gpus: PositiveFloat | None = None
    """For each worker: 1 by default, and a fraction to share a GPU."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.name != "ray" and (self.address or self.cpus or self.gpus):
            raise ValueError("--address, --cpus and --gpus need --engine ray")
        if self.gpus and self.gpus > 1:
            raise ValueError("--gpus can be at most 1, since a site uses one GPU")
        return self
