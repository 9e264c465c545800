import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from tada.equations import laplace, trajectory


def normal(seed, *shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)


@pytest.mark.parametrize("seed", range(3))
def test_moments_are_each_groups_mean_and_unbiased_variance(seed):
    values, groups = normal(seed, 12, 4), torch.arange(12) % 3
    found = trajectory.moments(values, F.one_hot(groups).double())
    for group in range(3):
        assert_close(found.mean[group], values[groups == group].mean(0))
        assert_close(found.variance[group], values[groups == group].var(0))


def test_an_empty_or_lone_group_has_no_variance():
    weights = torch.tensor([[0.0, 1.0], [0.0, 0.0]]).double()
    found = trajectory.moments(normal(0, 2, 3), weights)
    assert not found.variance.any()
    assert not found.mean[0].any()


def test_mixture_is_the_moments_of_the_pooled_samples():
    parts = [normal(0, 30, 3) + 2, 3 * normal(1, 10, 3)]
    means = torch.stack([part.mean(0) for part in parts])
    variances = torch.stack([part.var(0, correction=0) for part in parts])
    shares = torch.tensor([0.75, 0.25]).double()
    mixed = trajectory.mixture(trajectory.Moments(means, variances), shares)
    assert_close(mixed.mean[0], torch.cat(parts).mean(0))
    assert_close(mixed.variance[0], torch.cat(parts).var(0, correction=0))


@pytest.mark.parametrize("energy", [0.3, 0.8, 0.98])
def test_subspace_is_the_svds_with_just_enough_energy(energy):
    samples = normal(0, 20, 12) * torch.linspace(3, 0.1, 12)
    basis, shares = trajectory.principal_subspace(samples, energy=energy, max_rank=99)
    vectors = torch.linalg.svd(samples, full_matrices=False).Vh[: len(basis)]
    assert_close(basis.T @ basis, vectors.T @ vectors)
    assert_close(shares.sum(), (samples @ basis.T).square().sum() / samples.square().sum())
    assert shares[:-1].sum() < energy <= shares.sum()


def test_rank_is_capped_and_zero_gradients_span_nothing():
    assert len(trajectory.principal_subspace(normal(0, 20, 12), energy=1, max_rank=3)[0]) == 3
    assert len(trajectory.principal_subspace(torch.zeros(4, 5), energy=1, max_rank=3)[0]) == 0


def test_discrepancy_is_zero_only_for_equal_moments_and_has_no_unit():
    one, other = (trajectory.Moments(normal(s, 1, 4), normal(s + 5, 1, 4).square()) for s in (0, 1))
    assert trajectory.discrepancy(one, one) == 0 < trajectory.discrepancy(one, other)
    scaled = (trajectory.Moments(7 * m.mean, 49 * m.variance) for m in (one, other))
    assert_close(trajectory.discrepancy(*scaled), trajectory.discrepancy(one, other))


def test_rectified_gradient_is_equation_11():
    basis, gradient, kappa = torch.linalg.qr(normal(0, 8, 3)).Q, normal(1, 8), 10
    expected = (basis @ basis.T + kappa * torch.eye(8)) @ gradient / kappa
    assert_close(trajectory.rectified(gradient, basis.T, 1 / kappa), expected)


@pytest.mark.parametrize("rank", [2, 5])
def test_the_source_loss_is_the_dense_quadratic_form(rank):
    torch.manual_seed(rank)
    features, weight, bias = (torch.randn(*shape).double() for shape in ((40, 5), (3, 5), (3,)))
    classes = laplace.class_factor(torch.randn(40, 3).double())
    basis, values, rest = laplace.low_rank(features.T @ features / 40, rank)
    posterior = laplace.from_factors(classes, (basis, values, rest), torch.tensor(0.7))
    moment = basis * (values - rest) @ basis.T + rest * torch.eye(5)
    dense = weight.flatten() @ torch.kron(classes, moment) @ weight.flatten()
    expected = (dense + bias @ classes @ bias) / (2 * classes.trace())
    assert_close(trajectory.source_loss(posterior, weight, bias), expected)


def test_the_source_loss_is_the_rise_in_cross_entropy_near_its_minimum():
    """With one prediction for all samples, and centred features, the Kronecker form is exact."""
    torch.manual_seed(0)
    features, logits = torch.randn(40, 5).double(), torch.randn(3).double().expand(40, 3)
    features, weight, bias = features - features.mean(0), torch.randn(3, 5), torch.randn(3)
    weight, bias, classes = (
        1e-4 * weight.double(),
        1e-4 * bias.double(),
        laplace.class_factor(logits),
    )
    posterior = laplace.from_factors(classes, laplace.feature_factor(features, 5), torch.ones(()))
    before, after = (
        F.cross_entropy(z, logits.softmax(1), reduction="sum")
        for z in (logits, logits + F.linear(features, weight, bias))
    )
    found = classes.trace() * trajectory.source_loss(posterior, weight, bias)
    assert_close(found, after - before, rtol=1e-3, atol=0)
