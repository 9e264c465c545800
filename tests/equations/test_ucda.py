"""Each loss against its equation, written out as loops."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from tada.equations import ucda


@pytest.fixture(params=range(3))
def pair(request):
    torch.manual_seed(request.param)
    return torch.randn(7, 4, dtype=torch.float64, requires_grad=True), torch.randn(7, 4).double()


def assert_same(found, expected, inputs):
    assert_close(found, expected)
    assert_close(*(torch.autograd.grad(loss, inputs)[0] for loss in (found, expected)))


def test_asymmetric_consistency(pair):
    adapted, frozen = pair
    total = 0
    for a in range(7):
        near = F.cosine_similarity(frozen[a : a + 1], frozen)
        score = F.cosine_similarity(frozen[a : a + 1], adapted)
        total += sum(score[near <= near[x]].exp().sum().log() - score[x] for x in range(7))
    assert_same(ucda.asymmetric_consistency(frozen, adapted), total / 49, adapted)


def test_contrastive(pair):
    features, labels, total = pair[0], torch.tensor([0, 0, 1, 1, 1, 2, 0]), 0
    for i in range(7):
        for j in set(range(7)) - {i}:
            distance = (features[i] / features[i].norm() - features[j] / features[j].norm()).norm()
            total += distance**2 if labels[i] == labels[j] else (1.2 - distance).relu() ** 2
    assert_same(ucda.contrastive(features, labels, 1.2), total / (2 * 49), features)


def test_weighted_entropy_and_pseudo_label_loss(pair):
    logits, weights, targets = pair[0], pair[1][:, 0].abs(), pair[1].softmax(1)
    entropies = torch.distributions.Categorical(logits=logits).entropy()
    assert_same(ucda.weighted_entropy(logits, weights), weights @ entropies / 7, logits)
    crossed = -(targets * logits.softmax(1).log()).sum(1)
    assert_same(ucda.pseudo_label_loss(logits, targets, weights), weights @ crossed / 7, logits)


def test_diversity_is_equation_3_for_uniform_shares_and_zero_at_the_shares(pair):
    logits = pair[0]
    mean = logits.softmax(1).mean(0)
    expected = (mean * mean.log()).sum() + math.log(4)
    assert_same(ucda.diversity(logits, torch.full((4,), 0.25).double()), expected, logits)
    assert ucda.diversity(logits, mean).item() == pytest.approx(0, abs=1e-12)


def test_the_filter_needs_both_models():
    frozen, adapted = torch.tensor([0.9, 0.9, 0.5, 0.5]), torch.tensor([0.9, 0.5, 0.9, 0.5])
    assert ucda.agreed(frozen, adapted, 0.8).tolist() == [True, False, False, False]
