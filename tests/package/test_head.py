import numpy as np
import pytest
import torch
import torch.nn.functional as F

from tada.equations.dither import Dither
from tada.equations.shift import unexplained_shift
from tada.package import statistics


def fitted(centres, images=200):
    """The head for Gaussian classes around ``centres``, with its held-out logits and the labels."""
    labels = torch.arange(len(centres)).repeat_interleave(images)
    noise = torch.tensor(np.random.default_rng(0).normal(size=(len(labels), 20))).float()
    features = noise + F.pad(torch.tensor(centres), (0, 20 - len(centres[0])))[labels]
    patients = torch.arange(len(labels))
    data = statistics.SourceData(features, features[None], labels, patients, len(centres))
    return *statistics.fit_head(data, [1.0]), data


IN_A_ROW, TRIANGLE = [[-4.0], [0.0], [4.0]], [[-2.0, 0], [0, 3], [2, 0]]


@pytest.mark.parametrize(("centres", "rank"), [(IN_A_ROW, 1), (TRIANGLE, 2), ([[0.0], [0.0]], 1)])
def test_a_head_keeps_the_contrasts_that_its_classes_have_and_at_least_one(centres, rank):
    head, logits, data = fitted(centres)
    kept, kept_logits = statistics.without_weak_contrasts(head, logits, data.members)
    assert torch.linalg.matrix_rank(kept["weight"], rtol=1e-3) == rank
    assert torch.linalg.matrix_rank(kept_logits, rtol=1e-3) == rank


def test_a_weak_contrast_stays_if_it_alone_parts_two_classes():
    head, logits, data = fitted([[-6.0, 0, 0], [0, 6, 0], [6, 0, -0.25], [6, 0, 0.25]], images=600)
    kept, _ = statistics.without_weak_contrasts(head, logits, data.members)
    assert torch.linalg.matrix_rank(kept["weight"], rtol=1e-3) == 3


def test_a_class_between_two_others_is_answered():
    def recall(head):
        answers = F.linear(data.plain, **head).argmax(1)
        return (answers[data.labels == 1] == 1).float().mean()

    head, logits, data = fitted(IN_A_ROW)
    assert recall(head) < 0.5
    assert recall(statistics.midway(head, logits, data.members)[0]) > 0.8


def test_without_noise_two_like_classes_do_not_explain_a_shift_away():
    rng = np.random.default_rng(1)
    features = torch.tensor(rng.normal(size=(60, 4)) @ rng.normal(size=(4, 400))).float()
    features[30:] += 0.9 * (features[:30].mean(0) - features[30:].mean(0))
    members = F.one_hot(torch.arange(60) // 30).float()
    _, classes = statistics.noisy_standardisation(features, members, Dither(b"", 0))
    offset = features[0] / features[0].std()
    means = classes["features"]
    found = unexplained_shift(offset, means, classes["noise"])
    assert found == pytest.approx(unexplained_shift(offset, means), rel=0.1)
