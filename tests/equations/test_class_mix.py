import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tada.equations.class_mix import likely_mix, mix_by_em, offset_variance
from tada.equations.trajectory import Moments

seeded = settings(max_examples=20, derandomize=True, deadline=None)
SKEWED = torch.tensor([0.7, 0.2, 0.1])


def site(seed, gap, mix=SKEWED, images=600):
    """Logits whose classes lie ``gap`` standard deviations apart, and the source's moments."""
    centres = gap * (torch.eye(len(mix)) - 1 / len(mix))
    labels = torch.arange(len(mix)).repeat_interleave((images * mix).round().long())
    noise = np.random.default_rng(seed).normal(size=(len(labels), len(mix)))
    return centres[labels] + torch.tensor(noise).float(), Moments(centres, torch.ones_like(centres))


@seeded
@given(st.integers(0, 999), st.floats(-8, 8), st.floats(0.5, 1.5))
def test_classes_that_stand_apart_show_their_mix_under_any_offset(seed, offset, scale):
    logits, source = site(seed, gap=5)
    shifted = scale * logits + offset * torch.tensor([1, -1, 0])
    found = likely_mix(shifted, source, offset_variance(2), novelty=1)
    torch.testing.assert_close(found, SKEWED, atol=0.05, rtol=0)


@pytest.mark.parametrize("seed", range(3))
def test_classes_that_overlap_show_their_mix_only_without_a_shift(seed):
    mix = torch.tensor([0.85, 0.15])
    logits, source = site(seed, gap=1.5, mix=mix)
    assert likely_mix(logits, source, offset_variance(0), novelty=0)[0] > 0.75
    offset = torch.tensor([3, -3])
    assert abs(likely_mix(logits + offset, source, offset_variance(50), novelty=1)[0] - 0.5) < 0.2


@seeded
@given(st.integers(0, 999))
def test_the_order_of_images_and_classes_changes_nothing(seed):
    logits, source = site(seed, gap=3)
    order = [2, 0, 1]
    turned = Moments(*(table[order][:, order] for table in source))
    torch.testing.assert_close(
        likely_mix(logits.flip(0)[:, order], turned, 0.5, 0.8),
        likely_mix(logits, source, 0.5, 0.8)[order],
        atol=1e-4,
        rtol=0,
    )


@pytest.mark.parametrize("images", [1, 2, 50])
def test_equal_images_and_a_source_that_knows_nothing_still_give_a_mix(images):
    source = Moments(torch.zeros(3, 3), torch.zeros(3, 3))
    found = likely_mix(torch.zeros(images, 3), source, offset_variance(0), novelty=0)
    torch.testing.assert_close(found, torch.ones(3) / 3)


def test_em_finds_the_mix_of_calibrated_logits():
    logits, _ = site(0, gap=4, images=3000)
    # With these centres and a variance of 1, the calibrated logits are 4 times the values.
    found = mix_by_em(4 * logits, torch.ones(3, dtype=torch.bool), evenness=0)
    torch.testing.assert_close(found, SKEWED, atol=0.03, rtol=0)
