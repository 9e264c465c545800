"""Features that dwell on the middle, and the choice of them from the source's images."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw
from sites import World, recipe

from tada.adaptation.network import encoder_of
from tada.encoders.centre import SPREAD, are_centred, central_mean, close_up
from tada.tasks.classification.export import write_onnx
from tada.tasks.classification.model import Classifier
from tada.tasks.classification.source_images import suited


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    return World(tmp_path_factory.mktemp("world"))


@pytest.fixture(scope="module")
def lesions(world):
    """The source's tiles, each with a dark or a light spot near its middle."""
    rng, samples = np.random.default_rng(0), []
    for number, sample in enumerate(world.source):
        image = Image.open(sample.path)
        middle, colour = rng.normal(32, 3, 2).tolist(), ("black", "white")[number % 2]
        ImageDraw.Draw(image).circle(middle, rng.uniform(10, 20), colour)
        image.save(path := world.folder / f"lesion-{number}.png")
        samples.append(replace(sample, path=path))
    return samples


def test_the_central_mean_is_a_bell_weighted_one():
    maps, places = torch.randn(2, 3, 5, 5), [-0.8, -0.4, 0, 0.4, 0.8]
    weights = torch.tensor(
        [[np.exp(-(x * x + y * y) / (2 * SPREAD**2)) for x in places] for y in places]
    ).float()
    expected = (maps * weights).sum((2, 3)) / weights.sum()
    torch.testing.assert_close(central_mean(maps), expected)


def test_a_close_up_shows_the_middle_alone():
    images = torch.zeros(1, 3, 20, 20)
    images[..., 4:16, 4:16] = 1
    torch.testing.assert_close(close_up(images), torch.ones_like(images))


def test_the_source_decides_unless_the_recipe_does(world, lesions, capsys):
    assert not world.package.info.centred
    assert world.prepare(source=lesions).info.centred
    assert "model.centred" in capsys.readouterr().err
    assert not world.prepare("model.centred=false", source=lesions).info.centred
    assert world.prepare("model.centred=true").info.centred


def test_a_private_package_reads_nothing_off_the_images(lesions):
    settings, size = suited(lesions, recipe("package.epsilon=1"))
    assert not settings.centred and size is None


def test_blank_images_or_none_are_not_centred():
    assert not are_centred([]) and not are_centred([Image.new("RGB", (1, 1), "grey")])


def test_a_site_computes_and_exports_the_sources_features(world, lesions, tmp_path):
    package = world.prepare("model.size=64", source=lesions)
    centred, plain = (encoder_of(p, "cpu") for p in (package, world.prepare("model.size=64")))
    assert centred.spec.centred and centred.key != plain.key
    images = torch.rand(2, *plain.blank().shape[1:])
    assert not torch.allclose(centred(images), plain(images), atol=1e-3)
    pytest.importorskip("onnxscript")
    pixels = np.stack([package.preprocessing.pixels(Image.open(s.path)) for s in lesions[:3]])
    model = Classifier.source_only(package, "cpu")
    assert write_onnx(model, tmp_path / "model.onnx", pixels) < 1e-4


def test_a_released_package_keeps_its_close_up(world):
    package = world.prepare("model.centred=true")
    header = package.info.model_dump(exclude={"close_up"})
    released = encoder_of(replace(package, info=type(package.info)(**header)), "cpu")
    encoder, images = encoder_of(package, "cpu"), torch.rand(2, 3, 32, 32)
    expected = (encoder(images) + encoder(close_up(images))) / 2
    torch.testing.assert_close(released(images), expected)
    assert released.key != encoder.key
