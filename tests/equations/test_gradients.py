"""The closed forms against BackPACK and plain autograd, in float64: values and gradients."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

from tada.equations import gradients, trajectory


def problem(seed, samples=9, width=6, classes=4, rank=5):
    torch.manual_seed(seed)
    head = nn.Linear(width, classes).double()
    features = torch.randn(samples, width, dtype=torch.float64, requires_grad=True)
    basis = torch.linalg.qr(torch.randn(classes * width, rank, dtype=torch.float64)).Q.T
    return head, features, torch.randint(classes, (samples,)), basis.unflatten(1, (classes, width))


def one_by_one(head, features, labels):
    losses = [
        F.cross_entropy(head(x[None]), y[None], reduction="sum")
        for x, y in zip(features, labels, strict=True)
    ]
    return torch.stack(
        [torch.autograd.grad(loss, head.weight, create_graph=True)[0] for loss in losses]
    )


def assert_same_values_and_gradients(found, expected, inputs):
    assert_close(found, expected)
    probe = torch.randn_like(found)
    pulled = [torch.autograd.grad((probe * t).sum(), inputs)[0] for t in (found, expected)]
    assert pulled[1].abs().max() > 1e-3
    assert_close(*pulled)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("oracle", [one_by_one, gradients.backpack_gradients])
@pytest.mark.parametrize("projected", [True, False])
def test_closed_form_matches(seed, oracle, projected):
    head, features, labels, basis = problem(seed)
    basis = basis if projected else None
    found = gradients.head_coordinates(
        gradients.residuals(head(features), labels), *gradients.responses(features, basis)
    )
    expected = gradients.coordinates(oracle(head, features, labels), basis)
    assert_same_values_and_gradients(found, expected, features)


def test_own_row_is_a_row_of_the_whole_gradient():
    head, features, labels, _ = problem(0)
    rows = gradients.own_row_gradients(
        gradients.residuals(head(features), labels), features, labels
    )
    expected = one_by_one(head, features, labels)[torch.arange(len(labels)), labels]
    assert_same_values_and_gradients(rows, expected, features)


def test_own_row_coordinates_are_those_of_that_row():
    head, features, labels, basis = problem(0)
    residuals = gradients.residuals(head(features), labels)
    *_, responses = gradients.responses(features, basis, None, basis[:, 0])
    found = gradients.own_row_gradients(residuals, responses, labels)
    expected = one_by_one(head, features, labels)[torch.arange(len(labels)), labels] @ basis[:, 0].T
    assert_same_values_and_gradients(found, expected, features)


def test_backpack_serves_a_convolutional_head():
    torch.manual_seed(0)
    head, labels = nn.Conv2d(3, 4, 1).double(), torch.randint(4, (2, 5, 5))
    features = torch.randn(2, 3, 5, 5, dtype=torch.float64, requires_grad=True)
    expected = one_by_one(head, features, labels)
    found = gradients.backpack_gradients(head, features, labels)
    assert_same_values_and_gradients(found, expected, features)


@pytest.mark.parametrize("seed", range(3))
def test_matching_loss_is_the_same_through_backpack(seed):
    head, features, labels, basis = problem(seed)
    reference = trajectory.Moments(torch.randn(1, 5).double(), torch.rand(1, 5).double())

    def loss(found):
        observed = trajectory.moments(found, torch.ones(len(found), 1).double())
        return trajectory.discrepancy(reference, observed)

    residuals = gradients.residuals(head(features), labels)
    closed = loss(gradients.head_coordinates(residuals, *gradients.responses(features, basis)))
    general = gradients.coordinates(gradients.backpack_gradients(head, features, labels), basis)
    assert_same_values_and_gradients(closed, loss(general), features)
