import numpy as np
import pytest
import torch
from scipy.spatial.distance import pdist, squareform
from sklearn.manifold import TSNE, trustworthiness
from sklearn.manifold._t_sne import _joint_probabilities

from tada.report import tsne
from tada.report.feature_map import FeatureMap


def clusters(count):
    rng = np.random.default_rng(0)
    return (2 * rng.normal(size=(5, 40)))[np.arange(count) % 5] + rng.normal(size=(count, 40))


def test_the_affinities_are_scikit_learns():
    features = clusters(60)
    expected = _joint_probabilities(squareform(pdist(features, "sqeuclidean")), 12, False)
    np.testing.assert_allclose(tsne.affinities(features, 12), squareform(expected), atol=2e-6)


def test_the_gradient_is_that_of_the_divergence():
    joint = tsne.affinities(clusters(20), 5)
    points = (
        torch.randn(20, 2, generator=torch.Generator().manual_seed(0)).double().requires_grad_()
    )
    kernel = 1 / (1 + torch.pdist(points).square())
    pairs = torch.from_numpy(squareform(joint, checks=False))
    (-2 * pairs @ (kernel / (2 * kernel.sum())).log()).backward()
    np.testing.assert_allclose(
        tsne.gradient(joint, points.detach().numpy()), points.grad, atol=1e-9
    )


def test_neighbours_are_kept_as_well_as_by_scikit_learn():
    features = clusters(150)
    theirs = TSNE(max_iter=350, init="random", random_state=0).fit_transform(features)
    assert trustworthiness(features, tsne.tsne(features)) > trustworthiness(features, theirs) - 0.01


@pytest.mark.parametrize("distinct", [1, 2, 8])
@pytest.mark.parametrize("count", [8, 300])
def test_copies_of_few_images_stay_on_the_map(distinct, count):
    features = clusters(distinct)[np.arange(count) % distinct].astype(np.float32)
    with np.errstate(all="raise", under="ignore"):
        points = FeatureMap.of(features, [None] * count, ["a"] * count).points
    assert points.shape == (count, 2)
    assert ((points >= 0) & (points <= 1)).all()
