import math

import numpy as np
import pytest
import torch

from tada.data.sample import Scale
from tada.data.settings import DataSettings
from tada.encoders.encoder import source_encoder
from tada.recipe import ModelSettings
from tada.tasks.bags import tiles
from tada.tasks.bags.pooling import MARGIN, Bags, above_background, fraction_for, separation
from tada.tasks.bags.reading import bags_of, read_bags

RANDOM = torch.Generator().manual_seed(0)


@pytest.mark.parametrize("fraction", [0.02, 0.1, 1.0])
def test_pooling_is_the_mean_of_each_bags_best_tiles(fraction):
    sizes = torch.tensor([1, 7, 50, 100, 333])
    owners = torch.arange(5).repeat_interleave(sizes)[torch.randperm(491, generator=RANDOM)]
    scores = torch.randn(491, generator=RANDOM).round(decimals=1)
    best = [scores[owners == b].topk(math.ceil(fraction * int(sizes[b]))).values for b in range(5)]
    expected = torch.stack([values.mean() for values in best])
    assert torch.allclose(Bags(owners, 5).pooled(scores, fraction), expected, atol=1e-6)


def test_two_gaussians_give_their_log_odds():
    positive = torch.arange(20_000) % 2 > 0
    scores = 5 + 2 * torch.randn(20_000, generator=RANDOM) + 4 * positive
    assert separation(scores, positive) == pytest.approx((7, 1), abs=0.06)


def test_the_threshold_without_labels_lies_above_a_bag_of_background():
    background = 3 + 2 * torch.randn(50_000, generator=RANDOM)
    expected = float(background.topk(1000).values.mean()) + 2 * MARGIN
    assert above_background(background, 0.02)[0] == pytest.approx(expected, abs=0.2)


def test_training_holds_a_bounded_sample_of_every_bag(tmp_path, monkeypatch):
    files = [np.random.default_rng(n).normal(size=(n, 4)).astype(np.float32) for n in (3, 900)]
    for number, features in enumerate(files):
        np.save(tmp_path / f"{number}.npy", features)
    monkeypatch.setattr(tiles, "SAMPLED_VALUES", 4 * 2 * 50)
    monkeypatch.setattr(tiles, "TILES_AT_ONCE", 300)
    members = read_bags(DataSettings(data=tmp_path), (), Scale(None, None))
    encoder, _ = source_encoder(ModelSettings(backbone="features", arguments={"width": 4}), None, 0)
    drawn = tiles.Tiles(encoder, members, None).draw(bags_of(members))
    assert drawn.owners.bincount().tolist() == [3, 50]
    places = drawn.tiles.places[drawn.owners == 1]
    assert (places // 300).bincount().tolist() == [17, 17, 16]
    assert np.array_equal(drawn.tiles.features[drawn.owners == 1], files[1][places])
    assert np.allclose(drawn.means, [features.mean(0) for features in files], atol=1e-5)


@pytest.mark.parametrize(("showing", "fraction"), [(3, 0.02), (35, 0.1), (90, 1.0)])
def test_the_fraction_follows_the_share_of_tiles_that_show_the_class(showing, fraction):
    scores = torch.randn(8, 100, generator=torch.Generator().manual_seed(0))
    positive = torch.arange(8) < 4
    scores[positive, :showing] += 6
    bags = Bags(torch.arange(8).repeat_interleave(100), 8)
    assert fraction_for(bags, [scores.flatten()], positive, ~positive) == fraction
