"""What a site knows before it fits a model: how far it is shifted, and who taught which class."""

import torch
import torch.nn.functional as F
from torch import Tensor

from tada.adaptation.image_site import ImageSite
from tada.adaptation.methods.auto.class_means import ClassMeans
from tada.adaptation.methods.auto.options import Options
from tada.adaptation.weights import EXCLUDED
from tada.equations import unlabelled_classes
from tada.equations.linear import Linear
from tada.equations.shift import unexplained_shift


class Evidence:
    """A site's images and labels, beside the source and the shared class means.

    Attributes:
        shift: From the source, by :func:`shift_from_source`. ``novelty`` is that on a scale to 1.
        likeness: From 0 to 1, how far the shared means count here.
        means: The shared means, moved to this site's offset.
        borrowed: The new classes that only other sites have labels for.
        examples: Their shared means, whitened and denoised.
        labelled: The classes with labels here, and the borrowed ones.
        untaught: The classes that only the source can recognise.
        contested: Whether those compete with classes that the source knows nothing about.
        typical: How like the labelled classes each image is.
        background: The unlabelled images that are least like them.
        possible: The classes that the model may predict. ``allowed`` has them for each image.
    """

    def __init__(self, site: ImageSite, shared: ClassMeans, options: Options) -> None:
        self.site, self.pool, self.shared, self.options = site, site.pool, shared, options
        roles, geometry, here = site.roles, site.pool.geometry, site.pool.labelled_classes
        self.ridge, self.regression = geometry.ridge, geometry.regression(options.penalty)
        self.shift = shift_from_source(site)
        self.novelty = options.novelty(self.shift)

        self.has_mean = (shared.log_size > 0) & site.present
        self.likeness, self.means = 0.0, shared.means
        if self.has_mean.any():
            self._compare_with_others()
        self.borrowed = shared.labelled & self.has_mean & roles.new & ~here
        self.labelled = here | self.borrowed
        noisy = self.ridge.whiten(self.means[self.borrowed])
        once = self.regression.denoised(noisy)  # Twice, since a label must not shrink much.
        self.examples = once + self.regression.denoised(noisy - once)

        self.untaught = roles.untaught(self.labelled) & site.present
        self.typical, self.anchor_odds = torch.zeros_like(self.pool.features[:, 0]), 0.0
        if self.labelled.any() and self.untaught.any():
            labels = self.pool.labels[:, here]
            typical = unlabelled_classes.typicality(self.regression, geometry.graph, labels, once)
            self.anchor_odds = unlabelled_classes.log_odds(typical, labels, options.anchor_lift)
            self.typical = typical.amax(1)
        self.background = ~self.pool.labelled & (self.typical <= self.typical.quantile(0.5))
        self.contested = bool((self.labelled & ~roles.inherited).any() & self.untaught.any())
        if self.contested and (float(shared.anchor_odds) or self.anchor_odds) < 0:
            self.untaught, self.contested = self.untaught & shared.labelled, False

        self.possible = self.labelled | self.untaught
        if not self.possible.any():  # The site says it has only classes that nobody taught.
            self.possible = site.present
        self.allowed = self.pool.allowed & self.possible
        self.allowed |= self.possible & ~self.allowed.any(1, keepdim=True)

    def _compare_with_others(self) -> None:
        means, known, geometry = self.shared.means, self.has_mean, self.pool.geometry
        noise = self.shared.noise.square().mean(1)
        found = unexplained_shift(
            geometry.mean / geometry.spread, means[known] / geometry.spread, noise[known].diag()
        )
        novelty = self.options.novelty(_beyond_chance(self.site, found))
        if self.all_shared:  # Else the site's mean may hold classes that these lack.
            means = means + novelty * (geometry.mean - self.shared.mix(known) @ means)
        # A mean that lies farther out than the site's images holds another site's offset too.
        images, gaps = ((x - geometry.mean) / geometry.spread for x in (self.pool.features, means))
        lengths = (gaps.square().mean(1) - noise).clamp(min=1e-6)
        reach = (images.square().mean(1).quantile(0.9) / lengths).clamp(max=1)
        self.means = geometry.mean + reach[:, None] * (means - geometry.mean)
        self.likeness = (1 - novelty) * float(reach[known].min())

    @property
    def all_shared(self) -> bool:
        """Whether every class that the site may have has a shared mean."""
        return self.has_mean.equal(self.site.present)

    @property
    def has_new_class(self) -> bool:
        return bool((self.labelled & self.site.roles.new).any())

    @property
    def elsewhere(self) -> Tensor:
        """How many of this site's images each class's shared mean is worth."""
        return self.likeness * self.shared.log_size.expm1() * self.has_mean * self.possible

    def beliefs(self, logits: Tensor) -> Tensor:
        """Each image's probabilities, among the classes that its label allows."""
        return logits.masked_fill(~self.allowed, 2 * EXCLUDED).softmax(1)

    def head(self, solution: Tensor, intercept: Tensor) -> Linear:
        """The head for a regression's solution on the whitened features."""
        logits = self.ridge.whitened @ solution + intercept
        return Linear(*self.ridge.head(solution, intercept), logits)


def shift_from_source(site: ImageSite, reference: Tensor | None = None) -> float | None:
    """The mean square per feature by which the site's mean differs, beyond any class mix.

    Args:
        reference: The best guess at the source's mean, for a package that has none.

    Returns:
        None if neither the package nor ``reference`` tells where the source's images lie.
    """
    geometry, source = site.pool.geometry, site.source
    if classes := source.part("classes"):
        # Under the source's BatchNorm: the site's own hides a shift that it mends only in part.
        found = unexplained_shift(site.frozen.mean(0), classes["features"], classes["noise"])
        return _beyond_chance(site, found)
    if source.standardisation["mean"].any():
        reference = torch.zeros_like(geometry.mean)
    if reference is None:
        return None
    centred = (site.pool.features - geometry.mean) / geometry.spread
    rows = source.head["weight"] * geometry.spread
    between = F.pad(torch.cat([rows, (centred @ rows.T).T @ centred]), (0, 0, 0, 1))
    found = unexplained_shift((geometry.mean - reference) / geometry.spread, F.normalize(between))
    return _beyond_chance(site, found)


def _beyond_chance(site: ImageSite, shift: float) -> float:
    return max(shift - 1 / len(site.pool.patients.unique()), 0)
