import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tada.equations import shift, trajectory, unlabelled_classes
from tada.equations.dither import Dither, secret_of
from tada.equations.neighbours import nearest
from tada.equations.ridge import Posterior

seeded = settings(max_examples=20, derandomize=True, deadline=None)


def normal(seed, *shape):
    return torch.from_numpy(np.random.default_rng(seed).normal(size=shape))


@seeded
@given(st.integers(0, 999), st.integers(2, 6))
def test_the_unexplained_shift_is_the_least_squares_residual(seed, classes):
    means, mean = normal(seed, classes, 40), normal(seed + 1, 40)
    steps = (means[1:] - means[0]).T
    residual = mean - means[0] - steps @ torch.linalg.lstsq(steps, mean - means[0]).solution
    expected = float(residual.square().mean())
    assert shift.unexplained_shift(mean, means) == pytest.approx(expected, rel=1e-4)
    mix = normal(seed + 2, classes).softmax(0)
    assert shift.unexplained_shift(mix @ means, means) < 1e-5


@pytest.mark.parametrize("offset", [0, 0.3])
def test_noise_in_the_class_means_is_not_taken_for_a_shift(offset):
    means, noise = normal(0, 3, 1536) / 2, normal(1, 3, 1536)
    mean = torch.tensor([0.8, 0.1, 0.1]).double() @ means + offset * normal(2, 1536)
    found = shift.unexplained_shift(mean, means + noise, noise @ noise.T / 1536)
    assert found == pytest.approx(offset**2, abs=0.03)


def test_aligning_recovers_offset_and_scale_under_a_known_mix():
    centres, mix = 4 * (torch.eye(3) - 1 / 3), torch.tensor([0.7, 0.2, 0.1])
    labels = torch.arange(3).repeat_interleave((3000 * mix).round().long())
    clean, offset = centres[labels] + normal(0, 3000, 3).float(), torch.tensor([2.0, -3, 1])
    source = trajectory.Moments(centres, torch.ones(3, 3))
    scale, found = shift.align(clean / 2 + offset, source, mix, novelty=1)
    assert float(scale) == pytest.approx(2, abs=0.05)
    torch.testing.assert_close(found, offset, atol=0.05, rtol=0)
    scale, found = shift.align(clean / 2 + offset, source, mix, novelty=0)
    assert scale == 1 and not found.any()


@seeded
@given(st.integers(0, 999), st.integers(2, 12))
def test_the_misfit_is_the_quadratic_form_of_the_marginal_likelihood(seed, rows):
    design, targets = normal(seed, rows, 6), normal(seed + 1, rows, 2)
    covariance = design @ design.T / 0.7 + torch.eye(rows)
    oracle = (targets * torch.linalg.solve(covariance, targets)).sum()
    torch.testing.assert_close(Posterior(design, 0.7).misfit(targets), oracle)


@seeded
@given(st.integers(0, 999), st.integers(2, 12))
def test_held_out_values_are_those_of_a_fit_without_the_row(seed, rows):
    design, targets, moments = normal(seed, rows, 6), normal(seed + 1, rows, 2), normal(2, 6, 2)
    posterior, penalty = Posterior(design, 0.7), 0.7 * torch.eye(6)
    found = posterior.held_out(posterior.gains.T @ targets + posterior.solve(moments), targets)
    for row, x in enumerate(design):
        others = torch.arange(rows) != row
        precision = design[others].T @ design[others] + penalty
        solution = torch.linalg.solve(precision, design[others].T @ targets[others] + moments)
        torch.testing.assert_close(found[row], x @ solution, atol=1e-5, rtol=1e-5)
        variance = 1 + x @ torch.linalg.solve(precision, x)
        assert float(posterior.variances(1)[row]) == pytest.approx(float(variance), rel=1e-5)


def skewed_site(seed, others):
    truth = torch.tensor([0] * 200 + [1] * 40 + [2] * others)
    features = (normal(seed, len(truth), 30) + normal(seed + 100, 3, 30)[truth]).float()
    features, labels = (features - features.mean(0)) / 8, torch.zeros(len(truth), 2)
    labels[:20, 0] = labels[200:220, 1] = 1
    return Posterior(features, 3), nearest(features, 10), labels, features[:0]


@pytest.mark.parametrize("others", [0, 200])
def test_labelled_ranks_tell_whether_there_are_other_classes(others):
    def found(seed):
        site = skewed_site(seed, others)
        return unlabelled_classes.log_odds(unlabelled_classes.typicality(*site), site[2], 0.12) > 0

    assert sum(found(seed) == bool(others) for seed in range(40)) >= 32


def test_a_labelled_images_typicality_is_what_it_would_be_without_its_label():
    regression, graph, labels, means = skewed_site(0, 50)
    found, oracle = (
        unlabelled_classes.typicality(regression, graph, shown, means)[0]
        for shown in (labels, labels.index_fill(0, torch.tensor([0]), 0))
    )
    torch.testing.assert_close(found, oracle, atol=0.1, rtol=0.05)


def test_dither_has_its_stated_size_and_only_its_secret_repeats_it():
    def noise(contents):
        return Dither(secret_of(contents), 2).of_means(torch.tensor([1000.0, 1]), 2500, most=3)

    torch.testing.assert_close(noise("abc").std(1), torch.tensor([0.1, 3]), rtol=0.05, atol=0)
    assert noise("abc").equal(noise("cab")) and not noise("abc").equal(noise("ab"))


@seeded
@given(st.integers(0, 999), st.integers(2, 60))
def test_the_widest_axis_is_the_first_principal_component(seed, rows):
    features = normal(seed, rows, 30) + 8 * normal(seed + 1, rows, 1) * normal(seed + 2, 30)
    _, lengths, oracle = torch.linalg.svd(features - features.mean(0))
    axes, variances = shift.widest_axes(features)
    assert abs(float(axes[:, 0] @ oracle[0])) == pytest.approx(1, abs=1e-4)
    assert float(variances[0]) == pytest.approx(float(lengths[0] ** 2 / features.numel()), rel=1e-4)
