import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from tada.equations import logistic


def draws(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)


@pytest.mark.parametrize("start", [0, 40])
def test_the_fit_is_the_optimum_even_from_far_away(start):
    x = draws(80, 5)
    y, mean = (x[:, 0] + draws(80, seed=1) > 0).double(), start + draws(5, seed=2)
    w = logistic.fit(x, y, mean, torch.full_like(mean, 0.5))
    assert (x.T @ ((x @ w).sigmoid() - y) + 0.5 * (w - mean)).abs().max() < 1e-2
    oracle = LogisticRegression(C=2, fit_intercept=False, tol=1e-9).fit(x, y).coef_[0]
    assert np.allclose(logistic.fit(x, y, 0 * mean, 0 * mean + 0.5), oracle, atol=1e-3)


def test_calibration_undoes_a_wrong_scale_and_offset():
    true = 2 * draws(4000) - 1
    y = (torch.special.ndtr(draws(4000, seed=1)) < true.sigmoid()).double()
    slope, intercept = logistic.platt(3 * true + 6, y)
    assert (slope, intercept) == pytest.approx((1 / 3, -2), rel=0.1)


def test_placements_average_to_the_auc_on_either_side():
    scores, positive = draws(60).round(), draws(60, seed=1) > 0.5
    places, auc = logistic.placements(scores, positive), roc_auc_score(positive, scores)
    assert (places[positive].mean(), places[~positive].mean()) == pytest.approx((auc, auc))


def test_no_threshold_has_a_better_expected_f1():
    p = (2 * draws(200) - 2).sigmoid()

    def f1(threshold):
        return float(2 * p[p >= threshold].sum() / ((p >= threshold).sum() + p.sum()))

    assert f1(logistic.f1_threshold(p[:, None])) == pytest.approx(max(map(f1, p)))


@pytest.mark.parametrize("rows", [12, 200])
def test_noise_in_a_difference_weakens_the_prior(rows):
    x = draws(rows, 40) * torch.logspace(1, -1, 40)
    axes = logistic.Axes.of(x, 6)
    assert torch.allclose(axes.scores(x).var(0, correction=0), axes.variances)
    head = draws(6, seed=1)
    exact, many = axes.directions @ (axes.variances * head), torch.tensor(1e9)
    assert torch.allclose(axes.prior(exact, many, 0.1)[0], head, atol=1e-4)
    assert axes.prior(exact + 1e3 * draws(40), many, 0.1)[0].abs().max() < 0.1
    assert not axes.prior(exact, 0 * many, 0.1)[0].any()
