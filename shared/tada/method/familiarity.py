"""How far an image lies from the ones that a model knows."""

from torch import Tensor

MARGIN = 3.0
"""An image is unfamiliar if it is this many times as strange as the median known image."""


def spread(features: Tensor) -> Tensor:
    """Each feature's standard deviation, raised so that a dead feature does not blow up."""
    deviation = features.std(0, correction=0)
    return deviation + 0.1 * deviation.mean() + 1e-6


def strangeness(standardised: Tensor) -> Tensor:
    """The mean squared distance from the known images' mean, in units of their spread."""
    return standardised.square().mean(1)


def strangeness_limit(standardised: Tensor) -> float:
    """The strangeness above which an image is unlike these."""
    return MARGIN * float(strangeness(standardised).median())
