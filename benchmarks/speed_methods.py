"""The closed forms against BackPACK and laplace-torch, on the same synthetic inputs."""

from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from timing import side_by_side
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset

from tada.equations import gradients, laplace, trajectory
from tada.recipe import PackageSettings

CLASSES = 9

Sides = dict[str, Callable[[], Tensor]]


def gradient_step(work: Path) -> dict[str, Any]:
    """At the largest ranks that a default package has, and with the source's as the anchor's."""
    rank = PackageSettings().max_rank
    return _gradient_step(rank // CLASSES, rank) | {"higher_rank": _gradient_step(rank, rank)}


def _gradient_step(*ranks: int) -> dict[str, Any]:
    """Each side has its own process. In one, each would pay for the memory that the other frees."""
    sides = _steps(*ranks)
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as processes:
        seconds = {side: processes.submit(_step_seconds, side, *ranks).result() for side in sides}
    return {**seconds, "unit": "s", "difference": _difference(sides), "ranks": ranks}


def _step_seconds(side: str, *ranks: int) -> float:
    return side_by_side({side: _steps(*ranks)[side]}, repeats=51)[side]


def _steps(source_rank: int, anchor_rank: int) -> Sides:
    """The cross-domain and cross-class losses of 256 x 2,048 features, and their gradient."""
    torch.manual_seed(0)
    head, features = nn.Linear(2048, CLASSES), torch.randn(256, 2048, requires_grad=True)
    weight, bias, labels = head.weight.detach(), head.bias.detach(), torch.randint(CLASSES, (256,))
    source, anchor = torch.randn(source_rank, CLASSES, 2048), torch.randn(anchor_rank, 2048)
    groups = torch.ones(256, 1), F.one_hot(labels).float()
    expected = [trajectory.Moments(*torch.rand(2, 1, len(basis))) for basis in (source, anchor)]

    def backward(whole: Tensor, own_rows: Tensor) -> Tensor:
        observed = map(trajectory.moments, (whole, own_rows), groups)
        loss = torch.cat(list(map(trajectory.discrepancy, expected, observed))).sum()
        return torch.autograd.grad(loss, features)[0]

    def ours() -> Tensor:
        scores, whole, own_rows = gradients.responses(features, weight, source, anchor)
        residuals = gradients.residuals(scores + bias, labels)
        return backward(
            gradients.head_coordinates(residuals, whole),
            gradients.own_row_gradients(residuals, own_rows, labels),
        )

    def alternative() -> Tensor:
        each = gradients.backpack_gradients(head, features, labels)
        rows = each[torch.arange(256), labels]
        return backward(gradients.coordinates(each, source), gradients.coordinates(rows, anchor))

    return {"ours": ours, "alternative": alternative}


def uncertainty(work: Path) -> dict[str, Any]:
    """The probit predictive of a last-layer Kronecker posterior, for 10,000 x 384 features."""
    from laplace import Laplace

    torch.manual_seed(0)
    head, train, inputs = nn.Linear(384, CLASSES), torch.randn(2000, 384), torch.randn(10_000, 384)
    theirs: Any = Laplace(nn.Sequential(nn.Identity(), head), "classification", last_layer_name="1")
    theirs.fit(DataLoader(TensorDataset(train, torch.randint(CLASSES, (2000,))), 256))
    with torch.no_grad():
        feature_factor = laplace.low_rank(train.T @ train / len(train), 384)
        posterior = laplace.from_factors(
            laplace.class_factor(head(train)), feature_factor, torch.tensor(1.0)
        )

    @torch.no_grad()
    def ours() -> Tensor:
        variances = posterior.variances(inputs) @ posterior.class_basis.square().T
        return (head(inputs) / (1 + torch.pi / 8 * variances).sqrt()).softmax(1)

    def alternative() -> Tensor:
        return torch.cat([theirs(batch, link_approx="probit") for batch in inputs.split(32)])

    sides: Sides = {"ours": ours, "alternative": alternative}
    return {"difference": _difference(sides), **side_by_side(sides, repeats=5), "unit": "s"}


def _difference(sides: Sides) -> float:
    found, expected = sides["ours"](), sides["alternative"]()
    difference = float((found - expected).abs().max() / expected.abs().max())
    if not difference < 1e-4:
        raise AssertionError(f"The two results differ by {difference:.2g} of the largest value.")
    return difference
