import numpy as np
import pytest
from sklearn.manifold import trustworthiness

from tada.report.feature_map import FeatureMap


def clusters(count):
    rng = np.random.default_rng(0)
    return (2 * rng.normal(size=(5, 40)))[np.arange(count) % 5] + rng.normal(size=(count, 40))


def test_neighbours_stay_near_and_the_map_repeats():
    features = clusters(150)
    one, other = (FeatureMap.of(features, [None] * 150, ["a"] * 150).points for _ in range(2))
    assert trustworthiness(features[np.random.default_rng(0).permutation(150)], one) > 0.9
    assert np.array_equal(one, other)


@pytest.mark.parametrize("distinct", [1, 2, 8])
@pytest.mark.parametrize("count", [8, 300])
def test_copies_of_few_images_stay_on_the_map(distinct, count):
    features = clusters(distinct)[np.arange(count) % distinct].astype(np.float32)
    with np.errstate(all="raise", under="ignore"):
        points = FeatureMap.of(features, [None] * count, ["a"] * count).points
    assert points.shape == (count, 2)
    assert ((points >= 0) & (points <= 1)).all()


def test_a_map_like_another_has_its_points_and_its_own_names():
    features, labels = clusters(20), ["x"] + [None] * 19
    like = FeatureMap.of(features, labels, ["a"] * 20)
    found, anew = (FeatureMap.of(features, labels, ["b"] * 20, given) for given in (like, None))
    assert found.points is like.points
    assert np.array_equal(found.points, anew.points) and found.names == anew.names != like.names
