"""The head of a user's trained model: its last linear layer, and any layers before that."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tada.data.taxonomy import class_key
from tada.encoders.anatomy import Anatomy
from tada.encoders.checkpoint import Tensors
from tada.encoders.spec import HiddenLayer
from tada.recipe import Activation, ModelSettings
from tada.runtime.console import notices
from tada.runtime.errors import TadaError

HIDDEN = "tada_hidden"
"""The name of the hidden layers within the model."""

_KINDS: dict[str, Callable[[int, int], nn.Module]] = {
    "linear": lambda inputs, outputs: nn.Linear(inputs, outputs),
    "batch-norm": lambda inputs, outputs: nn.BatchNorm1d(inputs),
    "layer-norm": lambda inputs, outputs: nn.LayerNorm(inputs),
    "relu": lambda *_: nn.ReLU(),
    "leaky-relu": lambda *_: nn.LeakyReLU(),
    "gelu": lambda *_: nn.GELU(),
    "silu": lambda *_: nn.SiLU(),
    "hardswish": lambda *_: nn.Hardswish(),
    "tanh": lambda *_: nn.Tanh(),
    "none": lambda *_: nn.Identity(),
}


class Hidden(nn.Module):
    """Lives in the model, to be stored and tuned with it, and leaves the model's output alone."""

    def __init__(self, layers: tuple[HiddenLayer, ...]) -> None:
        super().__init__()
        self.layers = nn.Sequential(*(_KINDS[kind](*sizes) for kind, *sizes in layers))

    def forward(self, output: Tensor) -> Tensor:
        return output


class SavedLayer(NamedTuple):
    """A linear or normalising layer, as a state dict shows it."""

    name: str
    tensors: Tensors

    @property
    def described(self) -> HiddenLayer:
        weight = self.tensors["weight"]
        if weight.ndim > 1:
            return "linear", weight.shape[1], len(weight)
        size = len(weight)
        return "batch-norm" if "running_mean" in self.tensors else "layer-norm", size, size

    @property
    def parent(self) -> str:
        return self.name.rpartition(".")[0]


class TrainedHead(NamedTuple):
    """``last`` has the ``weight`` and ``bias``; ``tensors`` is the state of :class:`Hidden`."""

    last: Tensors
    hidden: tuple[HiddenLayer, ...] = ()
    tensors: Tensors = {}

    def per_class(self, width: int) -> Tensors:
        """A row for each class, and zeros for the features that come before the head's own."""
        weight, bias = self.last["weight"], self.last["bias"]
        if len(weight) == 1:  # The softmax of (-z / 2, z / 2) is the sigmoid of z.
            weight, bias = torch.cat([-weight, weight]) / 2, torch.cat([-bias, bias]) / 2
        return {"weight": F.pad(weight, (width - weight.shape[1], 0)), "bias": bias}


def find_head(
    model: nn.Module, anatomy: Anatomy, rest: Tensors, settings: ModelSettings, *, whole: bool
) -> tuple[str | None, TrainedHead | None]:
    """The model's own classifier, if the features are its input; and the head to start from.

    Args:
        rest: The checkpoint's tensors that are not the model's.
        whole: Whether the model was built with its classifier.
    """
    own, classes, width = anatomy.classifier(), settings.classes, anatomy.output.shape[1]
    if not settings.keep_head:
        return own if whole else None, None
    if head := saved_head(rest, width, settings):
        return None, head
    if own and classes and (whole or (settings.checkpoint and answers_for(width, classes))):
        check_outputs(own, width, classes)
        (layer,) = _layers({f".{k}": t for k, t in model.get_submodule(own).state_dict().items()})
        return own, TrainedHead(layer.tensors)
    if own and whole and settings.checkpoint:
        check_outputs(own, width, classes)
    if whole and answers_for(width, classes):
        raise TadaError(
            f"{settings.public_name} does not take its answer from one linear layer, which is what "
            "TADA adapts. End it with an nn.Linear, or set `model.keep_head: false`."
        )
    if settings.checkpoint:
        notices.print("The checkpoint has no head, so one is fitted to the source's images.")
    elif own and whole:
        _say_replaced(width)
    return own if whole else None, None


def holds_head(settings: ModelSettings, outputs: int, labels: Sequence[str]) -> bool:
    """Whether a published model's head, with these ``labels`` if any, is for model.classes."""
    listed, own = ([class_key(name) for name in names] for names in (settings.classes, labels))
    if not (settings.keep_head and settings.pretrained and outputs):
        return False
    if listed != own and sorted(listed) == sorted(own):
        raise TadaError(f"model.classes: the model has them in the order {', '.join(labels)}.")
    if not (fits := answers_for(outputs, settings.classes)):
        _say_replaced(outputs)
    return fits


def _say_replaced(outputs: int) -> None:
    notices.print(
        f"A new head takes the place of the model's own, which has {outputs:,} outputs. "
        "To keep that one, list its classes as model.classes."
    )


def answers_for(outputs: int, classes: tuple[str, ...]) -> bool:
    """Whether so many logits suit the classes. For two, one logit is that of the second."""
    return outputs == len(classes) or (outputs, len(classes)) == (1, 2)


def check_outputs(name: str, outputs: int, classes: tuple[str, ...]) -> None:
    if not answers_for(outputs, classes):
        raise TadaError(
            f'model.classes lists {len(classes)} classes, and the checkpoint\'s head "{name}" has '
            f"{outputs} outputs. List their names in the model's order, or set "
            "`model.keep_head: false` to have a new head fitted to the source's images."
        )


def saved_head(rest: Tensors, width: int, settings: ModelSettings) -> TrainedHead | None:
    """The head among the tensors that the backbone, with its ``width`` features, has left over."""
    layers = list(_layers(rest))
    linear = [layer for layer in layers if layer.described[0] == "linear"]
    if not linear:
        return None
    fitting = [layer for layer in linear if answers_for(layer.described[2], settings.classes)]
    chain = [(fitting or linear)[-1]]
    check_outputs(chain[0].name, chain[0].described[2], settings.classes)
    for layer in reversed(layers[: [layer.name for layer in layers].index(chain[0].name)]):
        inputs = chain[0].described[1]
        if layer.described[2] == inputs and (inputs != width or layer.parent == chain[0].parent):
            chain.insert(0, layer)
    if chain[0].described[1] != width:
        raise TadaError(
            f'model.checkpoint: its head "{chain[0].name}" reads {chain[0].described[1]} features, '
            f"and {settings.public_name} gives {width}. Check model.backbone and model.arguments. "
            "A model that pools in a way of its own can be a plug-in: see docs/models.md."
        )
    used, rivals = ({layer.name for layer in some} for some in (chain, fitting))
    for layer in layers:  # Only a linear layer for other classes is clearly one that was replaced.
        if layer.name not in used and (layer.described[0] != "linear" or layer.name in rivals):
            raise TadaError(
                f'model.checkpoint: TADA cannot tell where "{layer.name}" belongs in the head. '
                "Make the head one nn.Sequential, or the model a plug-in: see docs/models.md."
            )
    if unused := [key for key in rest if key.rpartition(".")[0] not in used]:
        notices.print(f"Not used from the checkpoint: {', '.join(unused[:6])}.")
    return _assembled(chain, settings.activation)


def _layers(rest: Tensors) -> Iterator[SavedLayer]:
    modules: dict[str, Tensors] = defaultdict(dict)
    for key, tensor in rest.items():
        module, _, name = key.rpartition(".")
        modules[module][name] = tensor.float() if tensor.is_floating_point() else tensor
    for module, tensors in modules.items():
        if (weight := tensors.get("weight")) is None or not weight.ndim:
            continue
        if weight.ndim > 1 and weight.shape[2:].numel() == 1:
            bias = tensors.get("bias", weight.new_zeros(len(weight)))
            yield SavedLayer(module, {"weight": weight.flatten(1), "bias": bias})
        elif weight.ndim == 1 and "bias" in tensors:  # A loss's class weights have none.
            yield SavedLayer(module, tensors)


def _assembled(chain: list[SavedLayer], activation: Activation | None) -> TrainedHead:
    """A state dict shows no activation: one goes between each two linear layers.

    It takes the first gap in the numbers of an ``nn.Sequential``, or else the last place.
    """
    hidden: list[HiddenLayer] = []
    tensors: Tensors = {}
    due = False
    for layer, following in pairwise(chain):
        tensors |= {f"layers.{len(hidden)}.{name}": t for name, t in layer.tensors.items()}
        hidden.append(layer.described)
        due |= layer.described[0] == "linear"
        here, there = (each.name.rpartition(".")[2] for each in (layer, following))
        numbered = here.isdecimal() and there.isdecimal() and layer.parent == following.parent
        room = int(there) > int(here) + 1 if numbered else following.described[0] == "linear"
        if due and room:
            hidden.append((activation or "relu", 0, 0))
            due = False
    if not activation and ("relu", 0, 0) in hidden:
        notices.print(
            "The checkpoint's head has a hidden layer, and its file does not show the activation. "
            "Taking ReLU; if it is another, set `model.activation`."
        )
    return TrainedHead(chain[-1].tensors, tuple(hidden), tensors)
