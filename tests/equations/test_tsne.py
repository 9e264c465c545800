import numpy as np
from sklearn.manifold import TSNE, trustworthiness

from tada.equations.tsne import affinities, tsne

RNG = np.random.default_rng(0)
FEATURES = (RNG.normal(size=(6, 8))[np.arange(120) % 6] + RNG.normal(size=(120, 8))) * 100


def test_each_points_neighbours_are_a_gaussian_of_the_given_perplexity():
    found = affinities(FEATURES, 20)
    assert not found.diagonal().any() and np.allclose(found.sum(1), 1)
    assert np.allclose(np.prod(found**-found, axis=1), 20, rtol=0.01)
    distances = np.square(FEATURES[1:] - FEATURES[0]).sum(1)
    assert np.corrcoef(np.log(found[0, 1:]), distances)[0, 1] < -0.999


def test_it_keeps_neighbours_as_well_as_scikit_learn():
    reference = TSNE(perplexity=30, max_iter=500, random_state=0).fit_transform(FEATURES)
    found = tsne(FEATURES, 30)
    assert trustworthiness(FEATURES, found) > trustworthiness(FEATURES, reference) - 0.02
