"""The settings that a whole federation shares: the model, the method and its training."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    JsonValue,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    SerializerFunctionWrapHandler,
    ValidationInfo,
    field_validator,
    model_serializer,
    model_validator,
)

from tada.data.sample import Scale
from tada.data.stated import Ordered
from tada.runtime.registry import Registry
from tada.runtime.settings import ConfigPath, Settings, validate

TASKS = Registry("task", "tada.tasks", inner="task")
METHODS = Registry("method", "tada.adaptation.methods")

Fraction = Annotated[float, Field(ge=0, lt=1)]

Activation = Literal["relu", "leaky-relu", "gelu", "silu", "hardswish", "tanh", "none"]


class ModelSettings(Settings):
    """The source model that ``prepare`` builds."""

    backbone: str = "vit_small_patch16_224.dino"
    arguments: dict[str, JsonValue] = {}
    pretrained: bool = True
    checkpoint: ConfigPath | None = None
    classes: tuple[str, ...] = ()
    keep_head: bool = True
    activation: Activation | None = None
    ship_weights: bool = True
    size: Annotated[int, Field(ge=16, le=1024)] | None = None
    taps: tuple[NonNegativeInt, ...] | None = None
    centred: bool | None = None
    mean: tuple[float, float, float] | None = None
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat] | None = None
    mpp: PositiveFloat | None = None

    @field_validator("backbone")
    @classmethod
    def _folder_beside_config(cls, name: str, info: ValidationInfo) -> str:
        source, _, place = name.partition(":")
        if source not in ("local-dir", "transformers") or not info.context:
            return name
        folder = (info.context["folder"] / os.path.expanduser(place)).absolute()  # noqa: PTH111
        is_folder = source == "local-dir" or place.startswith((".", "~")) or folder.is_dir()
        return f"{source}:{folder}" if is_folder else name

    @field_validator("arguments")
    @classmethod
    def _typed(cls, given: Any) -> Any:
        """A config's values come as text, and no setting says what type these have."""
        if isinstance(given, dict):
            return {key: cls._typed(value) for key, value in given.items()}
        if isinstance(given, list):
            return [cls._typed(value) for value in given]
        with suppress(TypeError, ValueError):
            return json.loads({"True": "true", "False": "false", "None": "null"}.get(given, given))
        return given

    @model_validator(mode="after")
    def _check_checkpoint(self) -> Self:
        if self.checkpoint and self.centred:
            raise ValueError("a checkpoint's head reads the whole image, so leave out `centred`")
        return self

    @property
    def local_weights(self) -> Path | None:
        """The checkpoint, or the folder that ``backbone`` names."""
        return self.checkpoint or self._folder

    @property
    def public_name(self) -> str:
        """``backbone`` as sites are told it: a folder without the path to it."""
        source = self.backbone.partition(":")[0]
        return f"{source}:{self._folder.name}" if self._folder else self.backbone

    @property
    def _folder(self) -> Path | None:
        place = Path(self.backbone.partition(":")[2])
        return place if place.is_absolute() else None

    @property
    def scale(self) -> Scale:
        """What source slides are tiled at."""
        return Scale(self.size, self.mpp)


class PackageSettings(Settings):
    """How much a package may hold of the source's data."""

    min_patients: PositiveInt = 5
    min_statistics_patients: PositiveInt = 20
    patients_per_rank: PositiveFloat = 200
    max_rank: PositiveInt = 32
    energy: Annotated[float, Field(gt=0, le=1)] = 0.98
    projection: bool = True
    ridge: PositiveFloat = 2.5
    noise: NonNegativeFloat = 1.0
    epsilon: Annotated[float, Field(ge=0.01, le=100)] | None = None
    delta: Annotated[float, Field(gt=0, lt=1)] = 1e-5
    one_image_per_patient: bool = False


class Losses(Settings):
    """The weight of each term. A weight of 0 takes the term out."""

    supervised: NonNegativeFloat = 1.0
    source: NonNegativeFloat = 0.0
    dice: NonNegativeFloat = 0.0
    pseudo_label: NonNegativeFloat = 1.0
    entropy: NonNegativeFloat = 0.2
    diversity: NonNegativeFloat = 0.2
    consistency: NonNegativeFloat = 0.3
    contrastive: NonNegativeFloat = 0.5
    cross_domain: NonNegativeFloat = 0.3
    cross_class: NonNegativeFloat = 0.003
    history: NonNegativeFloat = 0.01


class Training(Settings):
    """The gradient steps that a site takes in a round."""

    depth: Literal["head", "all"] | PositiveInt = "head"
    steps: NonNegativeInt = 6
    epochs: PositiveFloat | None = None
    batch_size: Annotated[int, Field(ge=2, le=4096)] = 64
    learning_rate: NonNegativeFloat = 3e-5
    backbone_learning_rate: NonNegativeFloat = 1e-5
    weight_decay: NonNegativeFloat = 0.0
    adapter_rank: Annotated[int, Field(ge=1, le=256)] = 8
    fixed_head: bool = False
    gradients: Literal["closed-form", "backpack"] = "closed-form"
    history_steps: PositiveInt = 5
    margin: PositiveFloat = 0.85


class PseudoLabels(Settings):
    """Where the targets of unlabelled images come from, and how far they are trusted."""

    teacher: Literal["graph", "self", "centroids"] = "graph"
    laplace: bool = True
    draws: Annotated[int, Field(ge=1, le=1000)] = 100
    temperature: PositiveFloat = 0.4
    threshold: Fraction = 0.8
    filter_rounds: NonNegativeInt = 3
    shares: Literal["estimated", "uniform"] = "estimated"
    metric: bool = True
    smoothing: Fraction = 0.8


class Recipe(Settings):
    """Base of the scenario and federation files, so that both have the same keys.

    docs/configuration.md explains each key.
    """

    task: str = "classification"
    method: str = "auto"
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    rounds: PositiveInt = 7
    guard: bool = True
    taxonomy: dict[str, tuple[str, ...]] = {}
    ordered: Ordered = ()
    model: ModelSettings = ModelSettings()
    package: PackageSettings = PackageSettings()
    training: Training = Training()
    pseudo_labels: PseudoLabels = PseudoLabels()
    losses: Losses = Losses()
    method_options: dict[str, Any] = {}
    task_options: Any = None
    """The task's ``Options``. In a file they are the section that is named after the task."""

    @model_validator(mode="before")
    @classmethod
    def _apply_defaults(cls, given: Any) -> Any:
        """The method's defaults, then the task's.

        Those of ``auto`` are the ones above, so that the usual config is read without PyTorch.
        """
        if not isinstance(given, dict):
            return given
        values, method = dict(given), str(given.get("method", "auto"))
        task = TASKS[name := str(given.get("task", "classification"))]()
        own = {} if method == "auto" else task.method(method).defaults
        for key, default in (*own.items(), *task.defaults.items()):
            if isinstance(values.setdefault(key, default), dict) and isinstance(default, dict):
                values[key] = default | values[key]
        if "task_options" in values:
            raise ValueError(f"the task's own settings belong in the section `{name}`")
        options = validate(task.Options, values.pop(name, None) or {}, place=name)
        for key in values.keys() - cls.model_fields.keys():
            if key in TASKS.names():
                raise ValueError(f"the section `{key}` does nothing with `task: {name}`. Delete it")
        return values | {"task_options": options}

    @model_serializer(mode="wrap")
    def _name_task_section(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        values = dump(self)
        options = values.pop("task_options", None)
        return values | {self.task: options} if options else values

    @model_validator(mode="after")
    def _check_with_task_and_method(self) -> Self:
        task = TASKS[self.task]()
        for key in task.unfit(self):
            raise ValueError(f"{key} is not available with `task: {self.task}`")
        if not self.model.ship_weights and self.training.depth != "head":
            raise ValueError(
                "rounds would pass on the weights that training.depth tunes, against "
                "`model.ship_weights: false`. Set `training.depth: head`"
            )
        if self.method != "auto" or self.method_options:
            task.method(self.method)(self)
        return self

    @property
    def federates(self) -> bool:
        """Whether there are rounds at all."""
        return self.method == "auto" or TASKS[self.task]().method(self.method).federates

    def recipe(self) -> "Recipe":
        """These settings without the keys that a subclass adds."""
        return Recipe.model_construct(**{name: getattr(self, name) for name in Recipe.model_fields})

    def for_sites(self) -> "Recipe":
        """The recipe that sites are sent, without the coordinator's paths."""
        public = {"checkpoint": None, "backbone": self.model.public_name}
        model = self.model.model_copy(update=public)
        return self.recipe().model_copy(update={"model": model})


def upgraded(stored: Any) -> Any:
    """Migrate a recipe of release 0.2, which stored ``nuclei.pastes`` whatever the task was."""
    match stored:
        case {"task": task, "nuclei": {"pastes": _, **options}, **rest}:
            return {"task": task, **rest} | ({task: options} if TASKS[task].masks else {})
    return stored


StoredRecipe = Annotated[Recipe, BeforeValidator(upgraded)]
