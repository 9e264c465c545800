"""The closed forms against BackPACK and laplace-torch, on the same synthetic inputs."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from timing import in_new_process, side_by_side
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset

from tada.equations import gradients, laplace, trajectory
from tada.recipe import PackageSettings, PseudoLabels

CLASSES, DRAWS = 9, PseudoLabels().draws

WARM_ALLOCATOR = {"MALLOC_TRIM_THRESHOLD_": str(2**30), "MALLOC_MMAP_MAX_": "0"}
"""Else glibc returns freed memory, and BackPACK spends half of its time on getting it back."""

Sides = dict[str, Callable[[], Tensor]]


def gradient_step(work: Path) -> dict[str, Any]:
    """At the largest ranks that a default package has, and with the source's as the anchor's.

    The sides share a process, and take turns at runs of steps, as training takes them.
    ``single_steps`` takes turns after each step, so that each side finds the CPU's cache cold.
    """
    return in_new_process(WARM_ALLOCATOR, _gradient_steps)


def _gradient_steps() -> dict[str, Any]:
    rank = PackageSettings().max_rank
    return _gradient_step(rank // CLASSES, rank, steps=30) | {
        "single_steps": _gradient_step(rank // CLASSES, rank, steps=1),
        "higher_rank": _gradient_step(rank, rank, steps=5),
    }


def _gradient_step(source_rank: int, anchor_rank: int, *, steps: int) -> dict[str, Any]:
    def run(step: Callable[[], Tensor]) -> None:
        for _ in range(steps):
            step()

    sides = _steps(source_rank, anchor_rank)
    details = {"unit": "s", "difference": _difference(sides), "ranks": (source_rank, anchor_rank)}
    runs = side_by_side({side: partial(run, step) for side, step in sides.items()}, repeats=9)
    return {side: seconds / steps for side, seconds in runs.items()} | details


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
    """The sampled predictive of a last-layer Kronecker posterior, for 10,000 x 384 features.

    The sides draw different samples, so they are compared on a few inputs and a million draws.
    """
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
    def ours(inputs: Tensor = inputs, draws: int = DRAWS) -> Tensor:
        noise = torch.randn(draws, CLASSES)
        return laplace.predictive_mean(posterior, head(inputs), inputs, noise, temperature=1)

    def alternative(inputs: Tensor = inputs, draws: int = DRAWS) -> Tensor:
        batches = inputs.split(32)
        return torch.cat([theirs(batch, link_approx="mc", n_samples=draws) for batch in batches])

    sides = {"ours": ours, "alternative": alternative}
    few = 10 * inputs[:8]  # far out, where the posterior's spread moves the probabilities most
    many_draws: Sides = {side: partial(mean, few, 10**6) for side, mean in sides.items()}
    difference = _difference(many_draws, tolerance=0.005)
    return {"difference": difference, **side_by_side(sides, repeats=3), "unit": "s"}


def _difference(sides: Sides, tolerance: float = 1e-4) -> float:
    found, expected = sides["ours"](), sides["alternative"]()
    difference = float((found - expected).abs().max() / expected.abs().max())
    if not difference < tolerance:
        raise AssertionError(f"The two results differ by {difference:.2g} of the largest value.")
    return difference
