"""The loss of one batch: every term of UCDA and TADA, each with its weight."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor, nn

from tada.adaptation.head import Head
from tada.adaptation.pool import hard
from tada.adaptation.source_head import SourceHead
from tada.adaptation.weights import Weights, adapt
from tada.equations import gradients, segmentation, trajectory, ucda
from tada.recipe import Recipe


@dataclass(frozen=True)
class Batch:
    """Some rows of a pool and of its targets. A row is an image, or for nuclei a pixel.

    Attributes:
        features: What the backbone gives now, standardised.
        frozen: What the frozen backbone gave.
        supervision: Each image's weight in the supervised loss; 0 without a label.
        class_prior: ``(classes,)``, what the diversity term aims at.
        drawn: The images after this many were drawn for their labels, and not at random.
    """

    features: Tensor
    frozen: Tensor
    allowed: Tensor
    supervision: Tensor
    targets: Tensor
    certainty: Tensor
    trust: Tensor
    possible: Tensor
    class_prior: Tensor
    drawn: int


class Objective:
    """The terms that a recipe weighs, and that the package has the parts for."""

    def __init__(self, network: SourceHead, head: Head, recipe: Recipe) -> None:
        self._network, self._head, self._roles, self._recipe = network, head, head.roles, recipe
        self._source, self._anchor = network.part("source"), network.part("anchor")
        self._weights = recipe.losses.model_dump()

    def terms(self, weights: Weights, batch: Batch) -> dict[str, Tensor]:
        """Each term, already multiplied by its weight."""
        adapted = adapt(weights, batch.features)
        logits = self._head.logits(weights, adapted, batch.possible)
        labels, free = batch.targets.argmax(1), slice(batch.drawn)
        terms: dict[str, Callable[[], Tensor]] = {
            "supervised": lambda: _weighted_mean(
                self._head.losses(logits, batch.allowed), batch.supervision
            ),
            "dice": lambda: segmentation.dice(logits, batch.targets, batch.trust),
        }
        if batch.drawn:
            terms |= {
                "pseudo_label": lambda: ucda.pseudo_label_loss(
                    logits[free], batch.targets[free], batch.trust[free]
                ),
                "entropy": lambda: ucda.weighted_entropy(logits[free], batch.certainty[free]),
                "diversity": lambda: ucda.diversity(logits[free], batch.class_prior),
                "consistency": lambda: ucda.asymmetric_consistency(batch.frozen, adapted),
                "contrastive": lambda: ucda.contrastive(
                    adapted, labels, self._recipe.training.margin
                ),
            }
        if posterior := self._network.posterior:
            terms["source"] = lambda: trajectory.source_loss(posterior, *self._drift(weights))
        if batch.drawn and self._source:
            head, bases = self._network.head, (self._source.get("basis"), self._anchor.get("basis"))
            scores, source, anchor = gradients.responses(adapted, head["weight"], *bases)
            frozen = scores + head["bias"]
            terms["cross_domain"] = lambda: self._cross_domain(adapted, frozen, source, batch)
            terms["cross_class"] = lambda: self._cross_class(logits, anchor, batch)
        return {k: self._weights[k] * term() for k, term in terms.items() if self._weights[k]}

    def _drift(self, weights: Weights) -> tuple[Tensor, Tensor]:
        """How the map from a source image's features to the source's logits has changed."""
        head, parents = self._network.head, self._roles.kinship.T
        weight, bias = parents @ weights["class/weight"], parents @ weights["class/bias"]
        change = weight @ weights["adapter/up"] @ weights["adapter/down"]
        shift = weight @ weights["adapter/shift"]
        return weight + change - head["weight"], bias + shift - head["bias"]

    def _cross_domain(
        self, adapted: Tensor, logits: Tensor, responses: Tensor, batch: Batch
    ) -> Tensor:
        """Gradients at the frozen source head, against the source's in this batch's class mix."""
        members = hard(batch.targets) @ self._roles.kinship
        parents, basis = members.argmax(1), self._source.get("basis")
        if self._recipe.training.gradients == "backpack":
            head = nn.Linear(*self._network.head["weight"].shape[::-1]).to(adapted.device)
            head.load_state_dict(self._network.head)
            found = gradients.coordinates(
                gradients.backpack_gradients(head, adapted, parents), basis
            )
        else:
            found = gradients.head_coordinates(gradients.residuals(logits, parents), responses)
        count = members.sum()
        expected = trajectory.mixture(_moments(self._source), members.sum(0) / count.clamp(min=1))
        observed = trajectory.moments(found, members.sum(1, keepdim=True))
        return trajectory.discrepancy(expected, observed)[0] * (count > 1)

    def _cross_class(self, logits: Tensor, responses: Tensor, batch: Batch) -> Tensor:
        """Each new class's gradients at its own row of the head, against the anchors' average."""
        labels, members = batch.targets.argmax(1), hard(batch.targets)
        found = gradients.own_row_gradients(gradients.residuals(logits, labels), responses, labels)
        observed = trajectory.moments(found, members)
        counted = self._roles.new & (members.sum(0) > 1)
        gaps = trajectory.discrepancy(_moments(self._anchor), observed)
        return (gaps * counted).sum() / counted.sum().clamp(min=1)


def _weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    return weights @ values / weights.sum().clamp(min=1e-12)


def _moments(part: Weights) -> trajectory.Moments:
    return trajectory.Moments(part["mean"], part["variance"])
