"""How far an image lies from the ones that a model knows."""

from torch import Tensor

MARGIN, TAIL_MARGIN = 3.0, 1.3
"""An image is unfamiliar if it is this many times as strange as the median known image, and that
many times as strange as those that stand out: a small class can lie far from all the others."""


def spread(features: Tensor) -> Tensor:
    """Each feature's standard deviation, raised so that a dead feature does not blow up."""
    deviation = features.std(0, correction=0)
    return deviation + 0.1 * deviation.mean() + 1e-6


def strangeness(standardised: Tensor) -> Tensor:
    """The mean squared distance from the known images' mean, in units of their spread."""
    return standardised.square().mean(1)


def strangeness_limit(standardised: Tensor, labelled: Tensor | None = None) -> float:
    """The strangeness above which an image is unlike these, of which some may be ``labelled``."""
    values = strangeness(standardised)
    tails = [values] if labelled is None or not labelled.any() else [values, values[labelled]]
    tail = max(float(part.quantile(0.95)) for part in tails)
    return max(MARGIN * float(values.median()), TAIL_MARGIN * tail, 1e-6)


def softened(probabilities: Tensor, excess: Tensor) -> Tensor:
    """Probabilities that fade towards even ones as an image's strangeness passes the limit.

    Args:
        excess: The strangeness over the limit. They fade from 0.7 on, and by 90% at 1.3.
    """
    way = ((excess - 0.7) / 0.6).clamp(0, 1)[:, None]
    doubt = 0.9 * way.square() * (3 - 2 * way)
    return (1 - doubt) * probabilities + doubt / probabilities.shape[1]
