"""The Gaussian mechanism: how much noise a budget asks for, and the noise itself.

No release here subsamples patients, so Gaussian differential privacy composes exactly: releases
with noise multipliers ``s_i`` are together one release with ``mu = sqrt(sum(1 / s_i ** 2))``.
Opacus's accountant converts between ``mu`` and ``(epsilon, delta)``.
"""

import math
import os
from collections.abc import Iterable
from functools import cache
from typing import Any

import numpy as np

from tada.runtime.extras import require


@cache
def noise_multiplier(epsilon: float, delta: float, releases: int) -> float:
    """The standard deviation, per unit of L2 sensitivity, of each of ``releases`` releases."""
    from scipy.optimize import brentq  # Most sites add no noise, and SciPy is slow to load.

    mu = brentq(lambda mu: _accountant().delta_eps_mu(eps=epsilon, mu=mu) - delta, 1e-6, 100)
    return math.sqrt(releases) / mu


def epsilon_spent(multipliers: Iterable[float], delta: float) -> float:
    """What releases with these noise multipliers cost together."""
    mu = math.sqrt(sum(multiplier**-2 for multiplier in multipliers))
    if not mu or _accountant().delta_eps_mu(eps=0, mu=mu) <= delta:
        return 0.0
    return float(_accountant().eps_from_mu(mu=mu, delta=delta))


def gaussian_noise(shape: tuple[int, ...], sigma: float) -> np.ndarray:
    """Normal noise from the operating system's randomness, which no seed reproduces.

    Each value is the scaled sum of four draws, as in Opacus's secure mode, so that the gaps
    between floating-point numbers do not give a draw away.
    """
    from scipy.special import ndtri

    total = np.zeros(shape)
    for _ in range(4):
        bits = np.frombuffer(os.urandom(8 * total.size), np.uint64) >> np.uint64(12)
        total += ndtri((bits + 0.5) / 2**52).reshape(shape)
    return total * (sigma / 2)


def _accountant() -> Any:
    return require("opacus.accountants.analysis.gdp", extra="dp")
