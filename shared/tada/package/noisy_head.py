"""A source head under differential privacy: the nearest of noisy class means."""

import numpy as np
import torch
from torch import Tensor

from tada.data import synthetic
from tada.encoders.augment import DRAWS
from tada.encoders.embedding import features_of
from tada.encoders.encoder import Encoder
from tada.equations.class_sums import means_and_counts, patient_sums
from tada.equations.noise import gaussian_noise, noise_multiplier
from tada.equations.ridge import LOGIT_GAP

PUBLIC_TILES = 128


def private_head(
    backbone: Encoder,
    features: Tensor,
    members: Tensor,
    patients: Tensor,
    *,
    epsilon: float,
    delta: float,
) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """The standardisation and the head, private for adding or removing one patient.

    The data is read twice, for its mean and for each class's mean around that. Each time a
    patient adds a vector of length at most 1 to a sum that gets Gaussian noise. The scale that
    is needed beforehand comes from synthetic tiles, and so costs no privacy.

    Args:
        members: ``(samples, classes)``, one-hot.
    """
    sigma = noise_multiplier(epsilon, delta, releases=2)
    mean, scale = _public_moments(backbone)
    radius = features.shape[1] ** 0.5
    everyone = torch.ones_like(members[:, :1])
    centre, _ = _noisy_means((features - mean) / scale, everyone, patients, 2 * radius, sigma)
    mean = mean + scale * centre[0]
    means, counts = _noisy_means((features - mean) / scale, members, patients, radius, sigma)
    lengths = means.square().sum(1)
    weights = counts.clamp(min=1)  # The mean of a class with few patients is mostly noise.
    gain = LOGIT_GAP * weights.sum() / (weights @ lengths)
    head = {"weight": gain * means, "bias": -gain * lengths / 2}
    return {"mean": mean, "scale": scale}, head


def _noisy_means(
    features: Tensor, members: Tensor, patients: Tensor, radius: float, sigma: float
) -> tuple[Tensor, Tensor]:
    sums = patient_sums(features, members, patients, radius)
    noise = torch.from_numpy(gaussian_noise(tuple(sums.shape), sigma)).to(sums)
    return means_and_counts(sums + noise, radius)


def _public_moments(backbone: Encoder) -> tuple[Tensor, Tensor]:
    rng = np.random.default_rng(0)
    tiles = [synthetic.tile(str(name), rng) for name in rng.choice(synthetic.CLASSES, PUBLIC_TILES)]
    pixels = np.stack([backbone.preprocessing.pixels(tile) for tile in tiles])
    draws = rng.uniform(-1, 1, (PUBLIC_TILES, DRAWS))
    features = torch.from_numpy(features_of(backbone, pixels, draws))
    spread = features.std(0)
    return features.mean(0), spread + 0.1 * spread.mean()
