"""What a method is: a round's step at a site, and the models that the site may keep in the end."""

from collections.abc import Callable
from dataclasses import Field, dataclass, field, fields, replace
from typing import Any, ClassVar, Generic, Self, TypeVar

import torch
from torch import Tensor

from tada.adaptation.noisy_sums import head_from_means
from tada.adaptation.site import Site
from tada.adaptation.state import CLASS_ROWS
from tada.adaptation.weights import Weights
from tada.recipe import Recipe
from tada.runtime.settings import Settings, validate

PER_CLASS = {"prefix": CLASS_ROWS}
"""The metadata of a field with a row for each class, which is averaged by that class's evidence."""


@dataclass(frozen=True, kw_only=True)
class MethodState:
    """What the sites share. A method that shares more adds float32 tensors in a subclass.

    Attributes:
        weights: The tensors of the network that the sites train.
        labelled: ``(classes,)``, whether some site has labels for a class.
    """

    weights: Weights
    labelled: Tensor = field(metadata=PER_CLASS)

    @staticmethod
    def unlabelled(weights: Weights) -> "MethodState":
        return MethodState(weights=weights, labelled=torch.zeros_like(weights["class/bias"]) > 0)

    @classmethod
    def of(cls, flat: Weights) -> Self:
        """The inverse of :meth:`flat`."""
        weights = dict(flat)
        own = {f.name: weights.pop(_wire_name(f)) for f in fields(cls) if f.name != "weights"}
        return cls(weights=weights, **own | {"labelled": own["labelled"] > 0.5})

    def flat(self) -> Weights:
        """Every tensor, by its name on the wire."""
        own = (f for f in fields(self) if f.name != "weights")
        return self.weights | {_wire_name(f): getattr(self, f.name).float() for f in own}


def _wire_name(entry: Field[Any]) -> str:
    return entry.metadata.get("name", entry.metadata.get("prefix", "") + entry.name)


SiteT = TypeVar("SiteT", bound=Site)
StateT = TypeVar("StateT", bound=MethodState)


@dataclass(frozen=True)
class Step(Generic[StateT]):
    """A site's state after a round, and which rows of its pool stand behind the change.

    The site's policy counts patients by these, so they must cover all that the change came from.

    Attributes:
        members: ``(rows, classes)``, each row's part in each class's evidence.
        used: ``(rows,)``, the rows behind the tensors that are not per class.
    """

    state: StateT
    members: Tensor
    used: Tensor

    @classmethod
    def idle(cls, site: Site, state: StateT) -> "Step[StateT]":
        """The step of a site that has nothing to add."""
        return cls(state, 0 * site.pool.labels, site.pool.named & False)


@dataclass(frozen=True)
class Candidate:
    """A model that a site may keep. Nothing in it leaves the site.

    Attributes:
        reason: Why the site keeps it if it comes first, in a sentence for the user.
        refit: Makes this kind of model again from the given site alone, from which the guard has
            hidden some labels. None if the model has seen no label of this site.
    """

    name: str
    state: MethodState
    reason: str = ""
    refit: Callable[[Any], MethodState] | None = None


class Method(Generic[SiteT, StateT]):
    """The base of every method. It keeps nothing between calls, so a round can be repeated.

    Attributes:
        Options: The method's constants, which the recipe's ``method_options`` sets.
        defaults: Where the method departs from the defaults of the recipe's other keys.
        federates: Whether there are rounds at all.
    """

    Options: ClassVar[type[Settings]] = Settings
    defaults: ClassVar[dict[str, Any]] = {}
    federates: ClassVar[bool] = True

    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe
        self.options: Any = validate(self.Options, recipe.method_options, place="method_options")

    def initial_state(self, source: MethodState) -> StateT:
        """The state that the first round starts from, given the source's model."""
        return source  # type: ignore[return-value]

    def begin(self, site: SiteT) -> SiteT:
        """The site as the rounds see it. This runs once before them, and may read the pixels."""
        return site

    def step(self, site: SiteT, state: StateT, round: int) -> Step[StateT]:
        """A site's part in a round, counted from 1. What changes in ``state`` leaves the site."""
        return Step.idle(site, state)

    def from_others(self, site: SiteT, state: StateT) -> StateT:
        """The final ``state`` as the site's own model reads it. ``site`` is that of the rounds."""
        return state

    def candidates(self, site: SiteT, state: StateT, rounds: int) -> list[Candidate]:
        """The models for the guard to choose from, the preferred first; none to keep the source's.

        Args:
            rounds: How many rounds the sites have trained ``state`` for. It is 0 for a site alone,
                and under differential privacy.
        """
        raise NotImplementedError

    def shared_model(self, site: SiteT, state: StateT) -> MethodState:
        """The model that ``state`` stands for without the site's labels. Each round scores it."""
        return state

    def possible(self, site: SiteT, state: MethodState) -> Tensor:
        """``(classes,)``: those that a model may predict, which some site or the source taught."""
        return (state.labelled | site.roles.untaught(state.labelled)) & site.present

    def from_noisy_means(self, site: SiteT, state: StateT, means: Tensor, counts: Tensor) -> StateT:
        """The initial ``state``, with what differential privacy lets the site learn from others.

        Args:
            means: ``(classes, width)``, of the labelled images' clipped, frozen features.
            counts: ``(classes,)``, the numbers of patients behind them. Both are noisy.
        """
        weights, learnt = head_from_means(site, state.weights, means, counts)
        return replace(state, weights=weights, labelled=learnt)
