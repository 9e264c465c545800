"""The source package: all that sites get from the source, in one safetensors file."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from weakref import WeakValueDictionary

import numpy as np

from tada.data.taxonomy import Taxonomy
from tada.encoders.preprocessing import Preprocessing
from tada.encoders.spec import EncoderSpec
from tada.recipe import Recipe
from tada.runtime.errors import TadaError
from tada.runtime.files import DamagedFile, Format, digest_of
from tada.runtime.settings import validate

FORMAT = Format("package", 1)
OWN_WEIGHTS = Format("own weights", 1)

Arrays = dict[str, np.ndarray]

_LOADED: "WeakValueDictionary[tuple[str, bool], Package]" = WeakValueDictionary()
"""By digest, so that the simulated sites of one process hold one copy between them."""

NO_LIMIT = 1e30
"""In place of a limit that only the source's images, read without noise, could give."""

PARTS = {
    "backbone": "the frozen backbone's weights",
    "features": "the mean and spread of each feature over the source's images",
    "head": "the source's linear classifier",
    "classes": "each class's mean features, and the mean and variance of its held-out logits",
    "laplace": "the Kronecker factors of the head's Laplace posterior, cut to a low rank",
    "source": "the source gradient subspace, and each class's gradient mean and variance in it",
    "anchor": "the anchor gradient subspace, and the gradient mean and variance in it",
}


class PackageInfo(EncoderSpec):
    """The package's JSON header.

    Attributes:
        blocks: The names of the backbone's parameters, block by block from the input.
        temperature: What the source head's logits are divided by, to be calibrated.
        unfamiliar_above: The mean squared standardised feature above which an image is unfamiliar.
        epsilon: The package's differential privacy, if it has any.
    """

    task: str
    blocks: tuple[tuple[str, ...], ...]
    taxonomy: Taxonomy
    temperature: float = 1.0
    unfamiliar_above: float = NO_LIMIT
    epsilon: float | None = None
    notes: tuple[str, ...] = ()


def own_weights_path(package: Path, digest: str) -> Path:
    return package.parent / "own-weights" / f"{digest}.safetensors"


@dataclass(frozen=True)
class Package:
    """A loaded package. ``digest`` is the SHA-256 of its file, and its name everywhere."""

    info: PackageInfo = field(compare=False)
    arrays: Arrays = field(compare=False)
    digest: str

    @classmethod
    def load(cls, path: Path) -> "Package":
        """With the weights that it only names, if a verified copy has been kept beside it."""
        digest = digest_of(path)
        key = digest, (own := own_weights_path(path, digest)).exists()
        if (package := _LOADED.get(key)) is None:
            arrays, fields = FORMAT.read_arrays(path)
            if own.exists():
                arrays |= {f"backbone/{k}": v for k, v in OWN_WEIGHTS.read_arrays(own)[0].items()}
            package = cls(validate(PackageInfo, fields, place=str(path)), arrays, digest)
        return _LOADED.setdefault(key, package)

    @classmethod
    def under(cls, model: Path, packages: Path, digest: str) -> "Package":
        """The package in the folder ``packages`` that the file ``model`` builds on."""
        path = packages / f"{digest}.safetensors"
        if not path.exists():
            raise TadaError(f"{model} builds on the package {path}, which is missing.")
        if (package := cls.load(path)).digest != digest:
            raise DamagedFile(f"{path} is damaged: its name is not its digest. Restore it.")
        return package

    @classmethod
    def write(cls, path: Path, info: PackageInfo, arrays: Mapping[str, np.ndarray]) -> "Package":
        FORMAT.write_arrays(path, arrays, info.model_dump(mode="json"))
        return cls.load(path)

    @property
    def is_whole(self) -> bool:
        return all(f"backbone/{name}" in self.arrays for name in self.info.named_weights)

    @property
    def taxonomy(self) -> Taxonomy:
        return self.info.taxonomy

    @property
    def preprocessing(self) -> Preprocessing:
        return self.info.preprocessing

    @property
    def notes(self) -> list[str]:
        """What the package lacks, and what a run does instead."""
        return list(self.info.notes)

    def part(self, name: str) -> Arrays:
        """The arrays of one of ``PARTS``, by their names within it; empty if it is left out."""
        prefix = f"{name}/"
        return {k.removeprefix(prefix): v for k, v in self.arrays.items() if k.startswith(prefix)}

    def contents(
        self, more: Mapping[str, str] = {}
    ) -> list[tuple[str, str, dict[str, tuple[int, ...]]]]:
        """Each part that is in the file, what it is by ``PARTS`` or ``more``, and its shapes."""
        names, parts = {key.partition("/")[0] for key in self.arrays}, {**PARTS, **more}
        return [
            (name, parts.get(name, "unknown"), {k: v.shape for k, v in self.part(name).items()})
            for name in dict.fromkeys([*parts, *sorted(names)])
            if name in names
        ]

    def check_task(self, recipe: Recipe) -> None:
        if recipe.task != self.info.task:
            raise TadaError(
                f"The package was prepared for {self.info.task}, and the task is {recipe.task}. "
                f"Set `task: {self.info.task}`, or prepare anew."
            )
