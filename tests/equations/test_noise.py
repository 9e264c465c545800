import numpy as np
import pytest
from opacus.accountants import PRVAccountant
from scipy import stats

from tada.equations.noise import epsilon_spent, gaussian_noise, noise_multiplier
from tada_client.outgoing import budget


@pytest.mark.filterwarnings("ignore:divide by zero")
@pytest.mark.parametrize(("epsilon", "releases"), [(1, 8), (4, 1), (8, 20)])
def test_the_noise_meets_the_budget_by_an_independent_accountant(epsilon, releases):
    multiplier = noise_multiplier(epsilon, 1e-5, releases)
    accountant = PRVAccountant()
    accountant.history = [(multiplier, 1.0, releases)]
    assert accountant.get_epsilon(1e-5) == pytest.approx(epsilon, abs=0.02)
    assert epsilon_spent([multiplier] * releases, 1e-5) == pytest.approx(epsilon)


def test_the_noise_is_normal_and_no_seed_repeats_it():
    draws = []
    for _ in range(2):
        np.random.seed(0)
        draws.append(gaussian_noise((200, 500), 3.0))
    assert stats.kstest(draws[0].ravel() / 3, "norm").statistic < 0.012
    assert not (draws[0] == draws[1]).any()


@pytest.mark.parametrize("epsilon", [0.01, 2, 100])
def test_the_budget_covers_the_planned_rounds_and_no_more(tmp_path, epsilon):
    multiplier = noise_multiplier(epsilon, 1e-5, 3)
    for release in ("a", "b", "b", "c"):
        assert budget.affords(tmp_path, multiplier, epsilon=epsilon, delta=1e-5)
        budget.charge(tmp_path, release, multiplier)
    assert not budget.affords(tmp_path, multiplier, epsilon=epsilon, delta=1e-5)
