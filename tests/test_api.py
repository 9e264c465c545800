"""``tada.adapt``, and predicting what a Python program holds."""

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import tada
from tada.data import synthetic
from tada.encoders.loaders import module as lent

CLASSES = list(synthetic.SOURCE_CLASSES)
INPUT = {"classes": CLASSES, "size": 32, "mean": [0.5] * 3, "std": [0.25] * 3}


def tiles(count, seed, tint=1):
    """Synthetic tiles from 0 to 1, and their class numbers."""
    rng, labels = np.random.default_rng(seed), torch.arange(count) % 3
    pixels = np.stack([synthetic.tile(CLASSES[label], rng).resize((32, 32)) for label in labels])
    return (torch.tensor(pixels) * torch.tensor(tint)).round().permute(0, 3, 1, 2) / 255, labels


def network():
    layers = [nn.Conv2d(3, 8, 3, 2), nn.ReLU(), nn.Conv2d(8, 16, 3, 2), nn.ReLU()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 3))


@pytest.fixture(scope="module")
def net():
    torch.manual_seed(0)
    net, (pixels, labels) = network(), tiles(30, 0)
    optimiser = torch.optim.Adam(net.parameters(), 2e-2)
    for _ in range(40):
        optimiser.zero_grad()
        nn.functional.cross_entropy(net((pixels - 0.5) / 0.25), labels).backward()
        optimiser.step()
    return net


def test_a_module_adapts_to_a_dataset_and_is_left_alone(net, tmp_path, monkeypatch):
    tint = [0.55, 0.9, 0.6]
    (pixels, labels), (test, truth) = tiles(60, 1, tint), tiles(30, 2, tint)
    labels[18:] = -1
    before = net((test - 0.5) / 0.25)
    dataset = torch.utils.data.TensorDataset((pixels - 0.5) / 0.25, labels)
    with pytest.raises(tada.TadaError, match="normalised=True"):
        tada.adapt(net, dataset, **INPUT)
    model = tada.adapt(net, dataset, **INPUT, normalised=True)
    found = model.predict(test).probabilities
    assert (
        (found.argmax(1) == truth.numpy()).mean() > 0.9 > (before.argmax(1) == truth).float().mean()
    )
    assert net.training and net((test - 0.5) / 0.25).equal(before) and before.requires_grad
    np.testing.assert_allclose(model.module((test - 0.5) / 0.25), found, atol=1e-4)

    model.save(tmp_path / "model.safetensors")
    monkeypatch.setattr(lent, "_LENT", {})
    with pytest.raises(tada.TadaError, match="module="):
        tada.load_model(tmp_path / "model.safetensors").predict(test)
    loaded = tada.load_model(tmp_path / "model.safetensors", module=network())
    np.testing.assert_allclose(loaded.predict(test).probabilities, found, atol=1e-6)


def test_every_form_of_an_image_gets_the_modules_own_answer(net, tmp_path):
    pixels, _ = tiles(3, 3)
    stored = (255 * pixels).round().byte().permute(0, 2, 3, 1).numpy()
    for index, image in enumerate(stored):
        Image.fromarray(image).save(tmp_path / f"{index}.png")
    model = tada.adapt(net, tmp_path, **INPUT, method="source-only")
    expected = net((pixels - 0.5) / 0.25).softmax(1).detach()
    forms = [pixels, pixels.double().numpy(), list(pixels), stored, stored.astype(int), [*stored]]
    for form in [*forms, map(Image.fromarray, stored), sorted(tmp_path.iterdir())]:
        np.testing.assert_allclose(model.predict(form).probabilities, expected, atol=1e-4)
    one = model.predict((pixels[0] - 0.5) / 0.25, normalised=True)
    np.testing.assert_allclose(one.probabilities, expected[:1], atol=1e-4)
    assert len(model.predict(stored[0, :, :, 0]).labels) == 1
    for wrong in (stored.astype(float), np.zeros(5), pixels * np.nan, [None]):
        with pytest.raises(tada.TadaError):
            model.predict(wrong)


def test_a_datasets_numbers_count_in_its_own_classes(net):
    class Reversed(torch.utils.data.TensorDataset):
        classes = CLASSES[::-1]

    pixels, labels = tiles(30, 4)
    model = tada.adapt(net, Reversed(pixels, 2 - labels), **INPUT, method="probe")
    assert list(model.predict(pixels[:3]).labels) == CLASSES


@pytest.mark.parametrize("order", [[1, 0, 2], [1, 2, 0]])
def test_the_source_shows_classes_in_the_wrong_order(net, order, capsys):
    pixels, labels = tiles(45, 5)
    source = [(image, CLASSES[label]) for image, label in zip(pixels, labels, strict=True)]
    given = INPUT | {"source": source, "method": "source-only"}
    with pytest.raises(tada.TadaError, match=rf"`classes: \[{', '.join(CLASSES)}\]`"):
        tada.adapt(net, pixels[:3], **given | {"classes": [CLASSES[index] for index in order]})
    capsys.readouterr()
    tada.adapt(net, pixels[:3], **given)
    right = (net((pixels - 0.5) / 0.25).argmax(1) == labels).double().mean()
    said = " ".join(capsys.readouterr().err.split())
    assert f"has an accuracy of {right:.1%}" in said and "guessing" not in said


def test_a_module_that_does_not_suit_the_classes_is_refused(net):
    with pytest.raises(tada.TadaError, match='head "6" has 3 outputs'):
        tada.adapt(net, tiles(3, 0)[0], classes=["a", "b"], size=32)
    with pytest.raises(tada.TadaError, match="one linear layer"):
        tada.adapt(nn.Sequential(net, nn.Tanh()), tiles(3, 0)[0], **INPUT)
