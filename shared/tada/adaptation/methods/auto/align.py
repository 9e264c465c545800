"""Step 1: the source's head, with the site's offset and scale."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from tada.adaptation.methods.auto.evidence import Evidence
from tada.adaptation.weights import Weights
from tada.equations import shift
from tada.equations.class_mix import likely_mix, offset_variance
from tada.equations.linear import Linear
from tada.equations.trajectory import Moments

WIDER = 1.3
"""How many times the source's largest variance along an axis a site may have, and keep it all."""


class Aligned(NamedTuple):
    """Attributes:
    mix: The site's class mix, as stated or estimated.
    slope: By how much a class's probability rises with its logit, in the least-squares sense.
    """

    head: Linear
    mix: Tensor
    slope: float


def align(known: Evidence, *, match_moments: bool) -> Aligned:
    """The parts of a source class get its logit, and new classes get 0."""
    site, source = known.site, known.site.source
    kinship = site.roles.kinship * known.possible[:, None]
    temperature = source.package.info.temperature
    head = Linear(**source.head, logits=source.source_logits(known.pool.features))
    head = head.mapped(_centring(torch.ones_like(kinship[0])) / temperature)
    if not kinship.any():
        return Aligned(head.mapped(kinship), known.possible / known.possible.sum(), 0)
    if classes := source.part("classes"):
        moments = Moments(classes["mean"] / temperature, classes["variance"] / temperature**2)
    else:
        moments = shift.guessed_moments(head.logits)
    if "widest" in classes:
        head = _without_scanners(known, head, classes)

    logits = head.logits
    if known.contested and known.background.any():
        logits = logits[known.background]
    mix = torch.zeros_like(kinship[0]) if site.class_mix is None else site.class_mix @ kinship
    if not mix.any():
        kept = kinship.any(0)
        variance = offset_variance(known.options.assumed(known.shift))
        among = Moments(*(table[kept][:, kept] for table in moments))
        mix[kept] = likely_mix(logits[:, kept], among, variance, known.novelty)
    mix = F.normalize(mix, p=1, dim=0)
    scale, offset = shift.align(logits, moments, mix, known.novelty * match_moments)

    to_classes = _centring(kinship.any(1).float()) @ kinship
    slope = moments.mean.trace() / (moments.mean.square() + moments.variance + 1e-9).sum()
    return Aligned(
        head.shifted(-offset).mapped(scale * to_classes),
        kinship @ (mix / kinship.sum(0).clamp(min=1)),
        max(float(slope), 0),
    )


def _without_scanners(known: Evidence, head: Linear, classes: Weights) -> Linear:
    """The head, shrunk along axes on which the site varies more than the source does on any.

    Two scanners or two stains within one site lie that far apart. So can two classes, at a site
    that lacks the others, but then the source's means of those differ along the axis too.
    """
    geometry = known.pool.geometry
    axes, variances = geometry.widest_axes
    means = classes["features"] @ axes
    widest = classes["widest"] + ((means.amax(0) - means.amin(0)) / 2).square() / len(axes)
    kept = (WIDER * widest / variances.clamp(min=1e-12)).clamp(max=1).square()
    slopes = head.weight @ axes * known.novelty * (1 - kept)
    along = Linear(axes.T, -geometry.mean @ axes, (known.pool.features - geometry.mean) @ axes)
    return head.plus(along.mapped(slopes), -1)


def _centring(among: Tensor) -> Tensor:
    """The matrix that takes their mean from the marked entries of a vector, and zeroes the rest."""
    return among.diag() - among.outer(among) / among.sum()
