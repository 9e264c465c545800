"""What a package says about the source's images: only sums, of a low rank and with noise."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import reduce

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset

from tada.equations import gradients, laplace, trajectory
from tada.equations.calibration import patient_folds
from tada.equations.dither import Dither
from tada.equations.familiarity import spread
from tada.equations.ridge import LOGIT_GAP, class_balance
from tada.recipe import PackageSettings

GRADIENTS_FOR_SUBSPACE = 1024
FOLDS = 3

INVARIANCE = 0.3
"""The weight of a difference between an image and its augmented copy, where a label has 1."""

WEAK_CONTRAST = 0.07
"""A contrast is weak if held-out logits explain less of its variance, and a fifth of the best's."""

MOST_LOST = 0.2
"""How many standard deviations of their separation two classes may lose with the weak contrasts."""

MOST_NOISE, MOST_SCALE_NOISE = 1.5, 0.2
"""In a class mean, in units of the features' spread; and in the logarithm of that spread."""


@dataclass(frozen=True)
class SourceData:
    """Standardised features, each with a class and a patient.

    Attributes:
        plain: The features as a site would compute them.
        augmented: ``(copies, samples, width)``, as if from other laboratories.
    """

    plain: Tensor
    augmented: Tensor
    labels: Tensor
    patients: Tensor
    classes: int

    @property
    def members(self) -> Tensor:
        return F.one_hot(self.labels, self.classes).float()

    def rank(self, settings: PackageSettings) -> int:
        """The most dimensions that a subspace may have: far fewer than there are patients."""
        allowed = int(len(self.patients.unique()) / settings.patients_per_rank)
        return min(max(allowed, 1), settings.max_rank, self.plain.shape[1])


def fit_head(
    data: SourceData, penalties: Sequence[float], dither: Dither | None = None
) -> tuple[dict[str, Tensor], Tensor]:
    """A class-balanced ridge head, and each sample's logits when its patient is held out.

    The regression also asks for equal logits on an image and its augmented copies, so the head
    avoids what laboratories differ in. Of the ``penalties``, held-out patients choose one.
    """
    members, width = data.members, data.plain.shape[1]
    targets, balance = LOGIT_GAP * (members - 1 / data.classes), class_balance(members)
    views = torch.cat([data.plain[None], data.augmented])
    centre = balance @ views.mean(0) / balance.sum()
    folds = [patient_folds(data.patients, data.labels, FOLDS) == fold for fold in range(FOLDS)]

    def products(rows: Tensor) -> Tensor:
        weight = (balance[rows, None] / len(views)).sqrt()
        design = (weight * (views[:, rows] - centre)).flatten(0, 1)
        changes = (data.augmented[:, rows] - data.plain[rows]).flatten(0, 1)
        scatter = design.T @ design + INVARIANCE * changes.T @ changes / max(len(data.augmented), 1)
        return torch.cat([scatter, design.T @ (weight * targets[rows]).repeat(len(views), 1)], 1)

    def fit(sums: Tensor, penalty: float, noise: Tensor | int = 0) -> dict[str, Tensor]:
        root = torch.linalg.cholesky(sums[:, :width] + penalty * width * torch.eye(width))
        weight = torch.cholesky_solve(sums[:, width:] + noise, root).T
        return {"weight": weight, "bias": -weight @ centre}

    parts = [products(rows) for rows in folds]
    whole = reduce(torch.add, parts)

    def attempt(penalty: float) -> tuple[dict[str, Tensor], Tensor]:
        noise: Tensor | int = 0
        if dither:  # An image enters a head by its residual.
            residuals = balance[:, None] * (targets - F.linear(data.plain, **fit(whole, penalty)))
            usual = residuals.square().mean(0).sqrt()
            noise = dither.normal(dither.multiplier * width**0.5 * usual, width).T
            noise = noise - noise.mean(1, keepdim=True)
        logits = torch.zeros_like(targets)
        for rows, part in zip(folds, parts, strict=True):
            logits[rows] = F.linear(data.plain[rows], **fit(whole - part, penalty, noise))
        return fit(whole, penalty, noise), logits

    return min(
        map(attempt, penalties), key=lambda t: float(balance @ (t[1] - targets).square().sum(1))
    )


def without_weak_contrasts(
    head: dict[str, Tensor], logits: Tensor, members: Tensor
) -> tuple[dict[str, Tensor], Tensor]:
    """The head and its held-out ``logits``, without the contrasts of classes that it hardly sees.

    Such a contrast is mostly fitted to the source's own images, and so gives them away. Ordered
    grades, for one, differ in little more than one direction. All contrasts stay if some two
    classes need a weak one to be told apart.
    """
    targets = LOGIT_GAP * (members - members.mean(1, keepdim=True))
    weighted = class_balance(members)[:, None] * targets
    covariance = weighted.T @ logits * members.shape[1] / len(members) / LOGIT_GAP**2
    explained, contrasts = torch.linalg.eigh((covariance + covariance.T) / 2)
    if (best := float(explained[-1])) < WEAK_CONTRAST:
        return head, logits
    weak = contrasts[:, explained < min(WEAK_CONTRAST, best / 5)]
    projection = torch.eye(len(weak)) - weak @ weak.T
    lost = _separations(logits, members) - _separations(logits @ projection, members)
    if lost.max() > MOST_LOST:
        return head, logits
    return {name: projection @ value for name, value in head.items()}, logits @ projection


def _separations(logits: Tensor, members: Tensor) -> Tensor:
    """For each two classes, how many standard deviations apart their logits' difference is."""
    means = members.T @ logits / members.sum(0)[:, None]
    within = (logits - members @ means).T.cov()

    def of_pairs(table: Tensor) -> Tensor:
        return table.diag()[:, None] + table.diag() - table - table.T

    return of_pairs(means) / of_pairs(within).clamp(min=1e-6).sqrt()


def midway(
    head: dict[str, Tensor], logits: Tensor, members: Tensor
) -> tuple[dict[str, Tensor], Tensor]:
    """The same, with the bias of linear discriminant analysis: minus half a class's own logit.

    Least squares alone seldom answers a class that lies between others.
    """
    bias = -(logits * members).sum(0) / members.sum(0) / 2
    bias -= bias.mean()
    return head | {"bias": head["bias"] + bias}, logits + bias


def noisy_standardisation(
    features: Tensor, members: Tensor, dither: Dither
) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """The features' mean and spread, and in those units each class's mean, all with noise.

    The mean products of the class means' noise and sampling error come too, so that a site can
    take them off a distance.
    """
    counts, width, scale = members.sum(0), features.shape[1], spread(features)
    noise = scale * dither.of_means(counts, width, most=MOST_NOISE)
    means = members.T @ features / counts[:, None] + noise
    mean = counts @ means / counts.sum()
    scale = scale * dither.of_means(counts.sum()[None], width, most=MOST_SCALE_NOISE)[0].exp()
    noise = noise / scale
    errors = noise @ noise.T / width
    # The sampling error is only a guess. Past the doubt that a site allows for the noise, taking
    # it off could leave two classes no distance, and a step between them would explain any shift.
    errors += counts.reciprocal().minimum(errors.diag() / width**0.5).diag()
    classes = {"features": (means - mean) / scale, "noise": errors}
    return {"mean": mean, "scale": scale}, classes


def _noisy_basis(basis: Tensor, energies: Tensor, count: int, dither: Dither | None) -> Tensor:
    """Principal directions ``(rank, length)``, given the share of the energy that each holds.

    Each is a mean of the samples weighted by their scores, and gets the noise of such a mean.
    """
    if not dither or not len(basis):
        return basis
    deviations = dither.multiplier / (count * energies.clamp(min=1e-12).sqrt())
    return torch.linalg.qr((basis + dither.normal(deviations, basis.shape[1])).T).Q.T


def fit_posterior(
    data: SourceData, head: dict[str, Tensor], rank: int, dither: Dither | None = None
) -> dict[str, Tensor]:
    """laplace-torch's Kronecker posterior over the head, with the feature factor cut to ``rank``.

    The prior precision maximises the marginal likelihood.
    """
    from laplace import KronLaplace

    layer = nn.Linear(*head["weight"].shape[::-1])
    layer.load_state_dict(head)
    with torch.enable_grad():
        fitted = KronLaplace(layer, "classification")
        fitted.fit(DataLoader(TensorDataset(data.plain, data.labels), batch_size=4096))
        precision = max(
            torch.logspace(-1, 6, 29), key=lambda p: float(fitted.log_marginal_likelihood(p))
        )
    assert fitted.H_facs
    class_factor, feature_factor = list(fitted.H_facs.kfacs[0])
    basis, values, rest = laplace.low_rank(feature_factor, rank)
    if dither:
        total = feature_factor.trace()
        basis = _noisy_basis(basis.T, values / total, len(data.plain), dither).T
        values = ((feature_factor @ basis) * basis).sum(0)
        rest = (total - values.sum()).clamp(min=0) / max(len(basis) - len(values), 1)
    return asdict(laplace.from_factors(class_factor, (basis, values, rest), precision))


def gradient_statistics(
    data: SourceData,
    head: dict[str, Tensor],
    settings: PackageSettings,
    dither: Dither | None = None,
) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """The source subspace with each class's moments, and the anchor subspace with their average."""
    features, members = data.plain, data.members
    residuals = gradients.residuals(F.linear(features, **head), data.labels)
    rows = gradients.own_row_gradients(residuals, features, data.labels)
    rank = data.rank(settings)
    some = slice(None, None, -(-len(features) // GRADIENTS_FOR_SUBSPACE))

    def subspace(sampled: Tensor, rank: int) -> dict[str, Tensor]:
        if not settings.projection:
            return {}
        basis, spectrum = trajectory.principal_subspace(
            _clipped(sampled.flatten(1)), energy=settings.energy, max_rank=rank
        )
        basis = _noisy_basis(basis, spectrum, len(sampled), dither)
        return {"basis": basis.unflatten(1, sampled.shape[1:]), "spectrum": spectrum}

    source = subspace(residuals[some, :, None] * features[some, None], max(1, rank // data.classes))
    whole = gradients.head_coordinates(
        residuals, *gradients.responses(features, source.get("basis"))
    )
    source |= trajectory.moments(whole, members)._asdict()
    anchor = subspace(rows[some], rank)
    by_class = trajectory.moments(gradients.coordinates(rows, anchor.get("basis")), members)
    anchor |= {name: value.mean(0, keepdim=True) for name, value in by_class._asdict().items()}
    return source, anchor


def _clipped(sampled: Tensor) -> Tensor:
    """No gradient longer than the median: else a few misfit images would be the subspace."""
    lengths = sampled.norm(dim=1, keepdim=True).clamp(min=1e-12)
    return sampled * (lengths.median() / lengths).clamp(max=1)
