"""The source package: all that sites get from the source, in one safetensors file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from weakref import WeakValueDictionary

import numpy as np

from tada.data.taxonomy import Taxonomy
from tada.encoders.preprocessing import Preprocessing
from tada.federation.updates import NOISY_SUMS, Arrays, State
from tada.recipe import Recipe, Task
from tada.runtime.errors import TadaError
from tada.runtime.files import DamagedFile, Format, digest_of
from tada.runtime.settings import Settings, validate

FORMAT = Format("package", 1)

_LOADED: "WeakValueDictionary[str, Package]" = WeakValueDictionary()
"""By digest, so that the simulated sites of one process hold one copy between them."""

NO_LIMIT = 1e30
"""In place of a limit that only the source's images, read without noise, could give."""

FOREGROUND = "foreground/"
"""How the names of the foreground head's arrays start, in a package or a state for nuclei."""

CAUTIOUS = {
    f"{level}/{name}": f"{level}/cautious_{name}"
    for level in ("class", "parent")
    for name in ("weight", "bias")
}
"""Where a state for nuclei keeps the type head as it stands without self-training."""

PARTS = {
    "backbone": "the frozen backbone's weights",
    "features": "the mean and spread of each feature over the source's images",
    "head": "the source's linear classifier",
    "laplace": "the Kronecker factors of the head's Laplace posterior, cut to a low rank",
    "source": "the source gradient subspace, and each class's gradient mean and variance in it",
    "anchor": "the anchor gradient subspace, and the gradient mean and variance in it",
    "foreground": "the same five parts for the head that tells nuclei from background",
    "distances": "the head that gives each pixel's place in its nucleus",
    "stain": "how much haematoxylin and eosin the source's usual image holds",
}


class PackageInfo(Settings):
    """The package's JSON header.

    Attributes:
        backbone: A timm architecture.
        taps: The blocks whose outputs are the features; none for the model's own last layer.
        blocks: The names of the backbone's parameters, block by block from the input.
        centred: Whether the features dwell on the middle of an image.
        temperature: What the source head's logits are divided by, to be calibrated.
        unfamiliar_above: The mean squared standardised feature above which an image is unfamiliar.
        epsilon: The package's differential privacy, if it has any.
    """

    task: Task = "classification"
    backbone: str
    taps: tuple[int, ...]
    blocks: tuple[tuple[str, ...], ...]
    centred: bool = False
    preprocessing: Preprocessing
    taxonomy: Taxonomy
    temperature: float = 1.0
    unfamiliar_above: float = NO_LIMIT
    epsilon: float | None = None
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Package:
    """A loaded package. ``digest`` is the SHA-256 of its file, and its name everywhere."""

    info: PackageInfo = field(compare=False)
    arrays: Arrays = field(compare=False)
    digest: str

    @classmethod
    def load(cls, path: Path) -> "Package":
        digest = digest_of(path)
        if (package := _LOADED.get(digest)) is None:
            arrays, fields = FORMAT.read_arrays(path)
            package = cls(validate(PackageInfo, fields, place=str(path)), arrays, digest)
        return _LOADED.setdefault(digest, package)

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

    def contents(self) -> list[tuple[str, str, dict[str, tuple[int, ...]]]]:
        """Each part that is in the file, what it is, and the shapes of its arrays."""
        names = {key.partition("/")[0] for key in self.arrays}
        return [
            (name, PARTS.get(name, "unknown"), {k: v.shape for k, v in self.part(name).items()})
            for name in dict.fromkeys([*PARTS, *sorted(names)])
            if name in names
        ]

    def check_task(self, recipe: Recipe) -> None:
        if recipe.task != self.info.task:
            raise TadaError(
                f"The package was prepared for {self.info.task}, and the task is {recipe.task}. "
                f"Set `task: {self.info.task}`, or prepare anew."
            )

    def initial_state(self, classes: Sequence[str], recipe: Recipe) -> State:
        """The source model over ``classes``, as the state that the first round starts from.

        The parts of a class share its row of the head, and a new class starts from zero. The
        cautious head is the head as it stands before self-training. ``class/labelled`` becomes 1
        once some site has labels for a class. ``anchors`` is the log odds that the sites
        have any of the source's classes that nobody labelled, and ``cohesion`` is how well the
        predicted classes cluster.
        """
        self.check_task(recipe)
        build = self._nuclei_arrays if self.info.task == "nuclei" else self._classifier_arrays
        arrays = build(classes, recipe) | {"class/labelled": np.zeros(len(classes))}
        return State(tuple(classes), {k: v.astype(np.float32) for k, v in arrays.items()})

    def _nuclei_arrays(self, classes: Sequence[str], recipe: Recipe) -> Arrays:
        """The type head on both levels of the hierarchy, and the foreground head."""
        types, ground = self.part("head"), self.part(f"{FOREGROUND}head")
        arrays = {f"parent/{name}": array for name, array in types.items()}
        arrays |= {f"class/{k}": np.zeros((len(classes), *v.shape[1:])) for k, v in types.items()}
        arrays |= {CAUTIOUS[name]: array for name, array in arrays.items()}
        own = {f"class/{name}": array for name, array in ground.items()} | _adapter(ground, recipe)
        arrays |= {FOREGROUND + name: array for name, array in own.items()}
        return arrays | _adapter(types, recipe) | {NOISY_SUMS: np.zeros((len(classes), 1))}

    def _classifier_arrays(self, classes: Sequence[str], recipe: Recipe) -> Arrays:
        head = self.part("head")
        inherits = np.zeros((len(classes), len(self.taxonomy.source)))
        for row, name in enumerate(classes):
            if (parent := self.taxonomy.parent(name)) is not None:
                inherits[row, parent] = 1
        inherits /= inherits.sum(0).clip(min=1)
        weight, bias = inherits @ head["weight"], inherits @ head["bias"]
        arrays = {
            "class/weight": weight,
            "class/bias": bias,
            "class/cautious_weight": weight,
            "class/cautious_bias": bias,
            "anchors": np.zeros(1),
            "cohesion": np.zeros(1),
            NOISY_SUMS: np.zeros((len(classes), weight.shape[1] + 1)),
            **_adapter(head, recipe),
        }
        depth, blocks = recipe.training.depth, self.info.blocks
        for block in () if depth == "head" else blocks if depth == "all" else blocks[-depth:]:
            arrays |= {f"backbone/{name}": self.arrays[f"backbone/{name}"] for name in block}
        return arrays


def _adapter(head: Arrays, recipe: Recipe) -> Arrays:
    """The identity, for the features that ``head`` reads."""
    width, rank = head["weight"].shape[1], recipe.training.adapter_rank
    down = np.random.default_rng(recipe.seed).normal(size=(rank, width)) / np.sqrt(width)
    return {
        "adapter/shift": np.zeros(width),
        "adapter/down": down,
        "adapter/up": np.zeros((width, rank)),
    }
