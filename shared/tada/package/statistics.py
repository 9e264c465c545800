"""What a package says about the source's images: only sums, and only of a low rank."""

from dataclasses import asdict, dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset

from tada.equations import gradients, laplace, trajectory
from tada.equations.calibration import fit_temperature, patient_folds
from tada.equations.ridge import LOGIT_GAP, Ridge, class_balance
from tada.recipe import PackageSettings

GRADIENTS_FOR_SUBSPACE = 1024
FOLDS = 3
PENALTY_RATIOS = (1, 4, 16)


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

    def rank(self, settings: PackageSettings) -> int:
        """The most dimensions that a subspace may have: far fewer than there are patients."""
        allowed = int(len(self.patients.unique()) / settings.patients_per_rank)
        return min(max(allowed, 1), settings.max_rank, self.plain.shape[1])


def fit_head(data: SourceData, least_penalty: float) -> tuple[dict[str, Tensor], float]:
    """A class-balanced ridge head, and its temperature.

    Folds of held-out patients give the temperature, and raise the penalty where classes overlap.
    """
    features = torch.cat([data.plain[None], data.augmented])
    copies, width = len(features), features.shape[2]
    targets = LOGIT_GAP * F.one_hot(data.labels, data.classes).float()
    balance = class_balance(targets / LOGIT_GAP)
    ridge = Ridge(features.flatten(0, 1), width**0.5 * torch.eye(width))
    folds = patient_folds(data.patients, data.labels, FOLDS)

    def fit(rows: Tensor, penalty: float) -> dict[str, Tensor]:
        sample_weight = (balance * rows).repeat(copies) / copies
        weight, bias = ridge.fit(targets.repeat(copies, 1), sample_weight, penalty)
        return {"weight": weight, "bias": bias}

    def held_out(penalty: float) -> Tensor:
        logits = torch.zeros_like(targets)
        for fold in range(FOLDS):
            rows = folds == fold
            logits[rows] = F.linear(features[-1, rows], **fit(~rows, penalty))
        return logits

    tried = {penalty: held_out(penalty) for penalty in (least_penalty * r for r in PENALTY_RATIOS)}
    penalty = min(tried, key=lambda p: float(balance @ (tried[p] - targets).square().sum(1)))
    logits = tried[penalty]
    return fit(folds >= 0, penalty), fit_temperature(
        logits, logits.argmax(1) == data.labels, balance
    )


def fit_posterior(data: SourceData, head: dict[str, Tensor], rank: int) -> dict[str, Tensor]:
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
    features = laplace.low_rank(feature_factor, rank)
    return asdict(laplace.from_factors(class_factor, features, precision))


def gradient_statistics(
    data: SourceData, head: dict[str, Tensor], settings: PackageSettings
) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """The source subspace with each class's moments, and the anchor subspace with their average."""
    features, members = data.plain, F.one_hot(data.labels, data.classes).float()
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
