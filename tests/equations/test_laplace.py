"""Our posterior against laplace-torch's and against dense matrices, in float64."""

import math

import pytest
import torch
from laplace import Laplace
from torch import nn
from torch.testing import assert_close
from torch.utils.data import DataLoader, TensorDataset

from tada.equations import laplace

PRIOR = 0.7


@pytest.fixture(params=range(2))
def fitted(request):
    torch.manual_seed(request.param)
    head, features = nn.Linear(6, 3).double(), torch.randn(40, 6).double() + 0.5
    theirs = Laplace(
        head, "classification", "all", "kron", prior_precision=PRIOR, enable_backprop=True
    )
    theirs.fit(DataLoader(TensorDataset(features, torch.randint(3, (40,))), batch_size=16))
    ours = laplace.from_factors(
        laplace.class_factor(head(features).detach()),
        laplace.feature_factor(features, rank=6),
        torch.tensor(PRIOR, dtype=torch.float64),
    )
    return head, theirs, ours


def test_probit_predictive_and_its_gradient_match_laplace_torch(fitted):
    head, theirs, ours = fitted
    inputs = torch.randn(7, 6, dtype=torch.float64, requires_grad=True)
    variance = ours.variances(inputs) @ ours.class_basis.square().T
    found = (head(inputs) / (1 + math.pi / 8 * variance).sqrt()).softmax(1)
    expected = theirs(inputs, pred_type="glm", link_approx="probit")
    assert_close(found, expected)
    assert_close(*(torch.autograd.grad(p[:, 0].sum(), inputs)[0] for p in (found, expected)))


def test_monte_carlo_predictive_matches_sampled_weights(fitted):
    head, theirs, ours = fitted
    inputs, draws = 3 * torch.randn(5, 6).double(), 200_000
    weight, bias = theirs.sample(draws).detach().split([18, 3], 1)
    sampled = inputs @ weight.view(draws, 3, 6).mT + bias[:, None]
    noise = torch.randn(draws, 3).double()
    found = laplace.predictive_mean(ours, head(inputs), inputs, noise, temperature=0.4)
    assert_close(found, (sampled / 0.4).softmax(2).mean(0), atol=0.006, rtol=0)
    assert (found - (head(inputs) / 0.4).softmax(1)).abs().max() > 0.03


def test_a_cut_factor_is_the_dense_one_with_its_tail_levelled():
    torch.manual_seed(0)
    features, inputs = (
        torch.randn(50, 8).double() * torch.linspace(3, 1, 8),
        torch.randn(4, 8).double(),
    )
    classes = laplace.class_factor(torch.randn(50, 3).double())
    cut = laplace.low_rank(features.T @ features / 50, rank=3)
    basis, values, rest = cut
    levelled = basis @ (values - rest).diag() @ basis.T + rest * torch.eye(8)
    assert_close(levelled.trace(), features.square().sum() / 50)
    weight = torch.linalg.inv(torch.kron(classes, levelled) + PRIOR * torch.eye(24).double())
    bias = torch.linalg.inv(classes + PRIOR * torch.eye(3).double())
    dense = torch.einsum("ni,cidj,nj->ncd", inputs, weight.view(3, 8, 3, 8), inputs) + bias
    ours = laplace.from_factors(classes, cut, torch.tensor(PRIOR, dtype=torch.float64))
    assert_close(ours.class_basis @ ours.variances(inputs).diag_embed() @ ours.class_basis.T, dense)


def test_subspace_iteration_finds_the_leading_eigenvalues():
    torch.manual_seed(0)
    features = torch.randn(200, 40).double() * 0.8 ** torch.arange(40)
    _, values, rest = laplace.feature_factor(features, rank=5)
    _, exact, exact_rest = laplace.low_rank(features.T @ features / 200, rank=5)
    assert_close((values, rest), (exact, exact_rest), rtol=1e-4, atol=0)


def test_certainty_is_exp_of_minus_the_entropy():
    found = laplace.certainty(torch.tensor([[1.0, 0, 0, 0], [0.25] * 4, [0.9, 0.1, 0, 0]]))
    assert found.tolist() == pytest.approx(
        [1, 0.25, math.exp(0.9 * math.log(0.9) + 0.1 * math.log(0.1))]
    )


@pytest.mark.parametrize("count", [0, 1, 1100])
def test_the_predictive_in_parts_is_the_formula_on_all_rows(count):
    torch.manual_seed(0)
    features, logits, noise = torch.randn(count, 8), torch.randn(count, 3), torch.randn(100, 3)
    factors = laplace.class_factor(torch.randn(9, 3)), laplace.feature_factor(torch.randn(9, 8), 3)
    posterior = laplace.from_factors(*factors, torch.tensor(PRIOR))
    variances = torch.cat([posterior.variances(some) for some in features.split(100)])
    draws = logits + (noise[:, None] * variances.sqrt()) @ posterior.class_basis.T
    found = laplace.predictive_mean(posterior, logits, features, noise, temperature=0.4)
    assert_close(found, (draws / 0.4).softmax(2).mean(0))
