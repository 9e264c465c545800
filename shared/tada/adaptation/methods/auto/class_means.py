"""What the sites share under the default method: each class's mean features, with noise."""

from dataclasses import dataclass, field, replace
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from tada.adaptation.image_site import ImageSite
from tada.adaptation.method import PER_CLASS, MethodState
from tada.adaptation.pool import hard
from tada.adaptation.weights import Weights, classify, with_head
from tada.equations.dither import MOST_IN_SHARED_MEAN, Dither

NOISE_SAMPLE = 256


@dataclass(frozen=True, kw_only=True)
class ClassMeans(MethodState):
    """The shared state. Its head gives an image the class of the nearest mean.

    Attributes:
        means: ``(classes, width)``, of the standardised features.
        noise: A sample of noise that is averaged as the means are, and so shows what they hold.
        log_size: ``log(1 + n)``, for the ``n`` images that a site has of a class; 0 for no mean.
        anchor_odds: The log odds that the sites have any source class that nobody labelled.
    """

    means: Tensor = field(metadata=PER_CLASS)
    noise: Tensor = field(metadata=PER_CLASS)
    log_size: Tensor = field(metadata=PER_CLASS)
    anchor_odds: Tensor

    @classmethod
    def empty(cls, source: MethodState) -> Self:
        weight = source.weights["class/weight"]
        return cls(
            weights={k: v for k, v in source.weights.items() if not k.startswith("adapter/")},
            labelled=source.labelled,
            means=torch.zeros_like(weight),
            noise=weight.new_zeros(len(weight), NOISE_SAMPLE),
            log_size=weight.new_zeros(len(weight)),
            anchor_odds=weight.new_zeros(1),
        )

    def moved_to(self, site: ImageSite, members: Tensor, noise: float, round: int) -> Self:
        """These means, moved towards the site's own with noise.

        Half of the noise is the same in every round, so that averaging the rounds does not
        take it off. The rest is new, so that their differences do not show who changed class.

        Args:
            members: ``(images, classes)``, each image's part in each class.
        """
        sizes, features = members.sum(0), site.pool.features
        width = features.shape[1]
        lasting, new = (
            Dither(site.secret + salt, noise).of_means(
                sizes, width, most=MOST_IN_SHARED_MEAN, spare=NOISE_SAMPLE
            )
            for salt in (b"", str(round).encode())
        )
        drawn = (lasting + new) / 2**0.5
        means = members.T @ features / sizes.clamp(min=1e-6)[:, None]
        means += site.pool.geometry.spread * drawn[:, :width]
        rate = torch.where(self.log_size > 0, max(2 / (round + 1), 0.5), 1.0)
        return replace(
            self,
            means=self.means.lerp(means, rate[:, None]),
            noise=self.noise.lerp(drawn[:, width:], rate[:, None]),
            log_size=self.log_size.lerp(sizes.log1p(), rate),
        )

    def mix(self, classes: Tensor) -> Tensor:
        """The federation's class mix, among these ``classes``."""
        return F.normalize(self.log_size.expm1() * classes, p=1, dim=0)

    def nearest_mean(self) -> Weights:
        """The shared head. It comes from the means alone, so it tells nothing more."""
        known, root = self.log_size > 0, self.means.shape[1] ** 0.5
        if not known.any():
            return self.weights
        centre = self.means[known].mean(0)
        rows = (self.means - centre) / root
        lengths = (rows * (self.means + centre)).sum(1) - self.noise.square().mean(1) * root
        return with_head(self.weights, rows, -lengths / 2)

    def completed(self, site: ImageSite) -> Self:
        """A shared model of release 0.2.0 or of another method has a head, and no means.

        Each new class that it knows then gets the mean of the images that the head gives it here.
        """
        lacking = self.labelled & site.roles.new & (self.log_size == 0)
        if not lacking.any():
            return self
        members = hard(classify(self.weights, site.pool.features)) * lacking
        sizes = members.sum(0)
        means = members.T @ site.pool.features / sizes.clamp(min=1)[:, None]
        return replace(
            self,
            means=means.where(lacking[:, None], self.means),
            log_size=self.log_size + sizes.log1p(),
        )
