import pytest
import torch
from torch.testing import assert_close

from tada.equations.products import linear


@pytest.mark.parametrize("rows", [0, 1, 33])
@pytest.mark.parametrize("trained", [False, True])
def test_values_and_two_derivatives_are_those_of_the_plain_product(rows, trained):
    torch.manual_seed(0)
    inputs = torch.randn(rows, 14)[:, ::2].requires_grad_()
    weight = torch.randn(7, 5).T.requires_grad_(trained)

    def derivatives(product):
        outputs = product(inputs, weight)
        (first,) = torch.autograd.grad(outputs.sin().sum(), inputs, create_graph=True)
        return outputs, first, *torch.autograd.grad(first.sum(), [inputs, weight][: 1 + trained])

    assert_close(derivatives(linear), derivatives(lambda x, w: x @ w.T), atol=1e-4, rtol=1e-4)
