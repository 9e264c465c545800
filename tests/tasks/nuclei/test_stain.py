"""Matching a site's stain to the source's."""

import numpy as np
import pytest

from tada.nuclei import synthetic
from tada.tasks.nuclei import stain


def fields(seed, shape=(96, 96)):
    rng = np.random.default_rng(seed)
    return [np.array(synthetic.field(rng, shape)[0]) for _ in range(12)]


def measured(images):
    return stain.strengths(images, np.random.default_rng(0))


def dyed(amounts):
    return (256 * np.exp(-np.array(amounts) @ stain.DYES) - 1).round().astype(np.uint8)


def test_each_dye_is_scaled_by_its_own_factor():
    found = stain.scaled(dyed([[[0.6, 0.3, 0.1], [0, 0, 0]]]), np.array([0.5, 2]))
    assert abs(found.astype(int) - dyed([[[0.3, 0.6, 0.1], [0, 0, 0]]])).max() <= 1


@pytest.mark.parametrize("change", [(1, 1), (0.6, 1.4), (1.4, 0.6), (0.6, 0.6)])
def test_a_change_of_stain_is_undone_from_other_fields(change):
    site = [stain.scaled(pixels, np.array(change)) for pixels in fields(1, (300, 200))]
    found = stain.factors(measured(site), measured(fields(2)))
    assert found * change == pytest.approx([1, 1], abs=0.12)


def test_glass_and_a_few_inked_fields_do_not_move_the_strengths():
    glass, ink = np.full((96, 96, 3), 250, np.uint8), np.zeros((96, 96, 3), np.uint8)
    clean = fields(1)
    assert measured([*clean, *[glass] * 30, ink, ink]) == pytest.approx(measured(clean), rel=0.05)


@pytest.mark.parametrize(
    "amounts", [(0, 0, 0), (0.8, 0, 0), (0.4, 0.1, 1)], ids=["glass", "no eosin", "DAB"]
)
def test_other_images_are_left_as_they_are(amounts):
    pixels, usual = np.tile(dyed(amounts), (64, 64, 1)), measured(fields(1))
    for pair in (measured([pixels]), usual), (usual, measured([pixels])):
        assert stain.scaled(pixels, stain.factors(*pair)) is pixels


def test_scraps_of_images_are_not_measured():
    assert measured([pixels[:30] for pixels in fields(1)]) is None


def test_a_factor_is_bounded():
    assert stain.factors(np.array([0.1, 9]), np.array([9, 0.1])).tolist() == [4, 0.25]
