"""What the page suggests, on seeded clusters whose truth is known."""

import numpy as np
import pytest

from tada.scores.predictions import Predictions
from tada_client.labelling.selection import LARGEST_POOL, Selector


def clusters(sizes, seed=0):
    truth = np.repeat(range(len(sizes)), sizes)
    noise = np.random.default_rng(seed).normal(size=(len(truth), 32))
    return 4 * np.eye(4).repeat(8, axis=1)[truth] + noise, truth


def predictions(uncertainty):
    flags = np.zeros(len(uncertainty), bool)
    return Predictions(("a", "b"), np.c_[uncertainty, 1 - uncertainty], uncertainty, flags, flags)


def sitting(features, truth, count, uncertainty=None, earlier=()):
    uncertainty = np.ones(len(truth)) if uncertainty is None else uncertainty
    labels = {image: str(truth[image]) for image in earlier}
    selector = Selector(features, predictions(uncertainty), labels)
    while len(labels) < count and (image := selector.best(labels)) is not None:
        assert image not in labels
        labels[image] = str(truth[image])
    return list(labels)[len(earlier) :]


@pytest.mark.parametrize("seed", range(5))
def test_rare_classes_get_at_least_twice_their_share_of_the_labels(seed):
    features, truth = clusters([340, 20, 20, 20], seed)
    counts = np.bincount(truth[sitting(features, truth, 20)], minlength=4)
    assert counts.min() >= 1
    assert counts[1:].sum() >= 2 * 20 * 60 / 400


def test_images_like_those_already_labelled_come_later():
    features, truth = clusters([40, 40, 40])
    assert truth[sitting(features, truth, 7, earlier=[0, 1, 2, 3, 4, 5])] != 0


@pytest.mark.parametrize("unsure", range(3))
def test_what_the_model_is_unsure_of_comes_first(unsure):
    features, truth = clusters([40, 40, 40])
    assert truth[sitting(features, truth, 1, (truth == unsure) * 1.0)] == unsure


@pytest.mark.parametrize("images", [2, 3, 6])
def test_copies_and_unreadable_images_do_no_harm(images):
    features, uncertainty = np.ones((images, 8)), np.ones(images)
    features[0] = uncertainty[0] = np.nan
    chosen = sitting(features, np.arange(images) % 2, images, uncertainty)
    assert sorted(chosen) == list(range(1, images))


def test_a_large_site_is_sampled_from_end_to_end():
    features, truth = clusters([LARGEST_POOL, LARGEST_POOL, LARGEST_POOL])
    assert set(truth[sitting(features, truth, 4)]) == {0, 1, 2}


def test_the_first_group_is_of_the_class_that_has_no_label():
    features, truth = clusters([36, 36, 36])
    selector, labels = Selector(features, predictions(np.ones(108)), ()), [0, 1, 36, 37]
    groups = selector.groups(labels)
    assert set(truth[groups[0]]) == {2}
    assert all(len(set(truth[group])) == 1 and not set(group) & set(labels) for group in groups)
    assert groups[0] not in selector.groups(labels, skipped=groups[0])


def test_groups_last_until_the_images_do():
    features, truth = clusters([36, 36, 36])
    selector, labels = Selector(features, predictions(np.ones(108)), ()), set(range(0, 108, 3))
    while groups := selector.groups(labels):
        assert len(set(truth[groups[0]])) == 1 and labels.isdisjoint(groups[0])
        labels.update(groups[0])
    assert len(labels) > 95
