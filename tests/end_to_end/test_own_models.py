"""A user's own model, through a federation of three sites to an ONNX file that agrees."""

import json
from pathlib import PurePosixPath

import numpy as np
import onnxruntime
import pytest
import safetensors.numpy
import timm
import torch
import yaml
from end_to_end.rig import THREE, Rig
from plugins import install
from torch import nn

import tada
from tada.data import DataSettings, read_samples, synthetic
from tada.data.loading import load_image
from tada.package.file import Package
from tada.tasks.classification.model import Classifier
from tada_client.checking.preflight import Grade, examine
from tada_server.rounds.checkpoint import PACKAGE

CLASSES = list(synthetic.SOURCE_CLASSES)
PLAIN = {"size": 32, "mean": [0.5] * 3, "std": [0.25] * 3}

PLUG_IN = """
from torch import nn

class Net(nn.Module):
    def __init__(self, width, outputs):
        super().__init__()
        self.one, self.two = nn.Conv2d(3, 8, 3, 2, 1), nn.Conv2d(8, width, 3, 2, 1)
        self.out = nn.Linear(width, outputs)

    def forward(self, x):
        return self.out(self.two(self.one(x).relu()).relu().amax((2, 3))).log_softmax(1)
"""


@pytest.fixture(scope="module")
def scenario(tmp_path_factory):
    folder = tmp_path_factory.mktemp("own")
    return synthetic.write_scenario(folder, {"rounds": 2}, train=10, test=2)


@pytest.fixture(scope="module")
def source(scenario):
    """The source's images, their normalised pixels, and their class numbers."""
    samples = read_samples(DataSettings(data=scenario.with_name("source.csv")))
    images = [load_image(sample).resize((32, 32)) for sample in samples]
    pixels = torch.tensor(np.stack(images)).permute(0, 3, 1, 2) / 255
    return images, (pixels - 0.5) / 0.25, torch.tensor([CLASSES.index(s.label) for s in samples])


def train(model, source):
    _, pixels, labels = source
    optimiser = torch.optim.Adam(model.parameters(), 1e-2)
    for rows in torch.randint(len(labels), (30, 16), generator=torch.Generator().manual_seed(0)):
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(pixels[rows]), labels[rows]).backward()
        optimiser.step()
    return model.eval().requires_grad_(False)


def rig_of(scenario, out, model, *overrides):
    return Rig(scenario, out, f"model={json.dumps(model)}", *overrides)


def check_start(rig, own, source):
    images, pixels, _ = source
    found = Classifier.source_only(Package.load(rig.folder / PACKAGE)).predict(images[::9])
    np.testing.assert_allclose(found.probabilities, own(pixels[::9]).softmax(1), atol=1e-4)


def check_export(rig, source):
    """The third site has no labels, and learns the new class from the others."""
    assert rig.federate().finished == THREE and rig.saved.good_rounds == 2
    images, pixels, _ = source
    model = tada.load_model(rig.sites["site-3"].folder)
    assert synthetic.NEW_CLASS in model.classes
    model.save(rig.out / "model.onnx")
    session = onnxruntime.InferenceSession(rig.out / "model.onnx")
    (probabilities,) = session.run(None, {"images": pixels[::9].numpy()})
    np.testing.assert_allclose(probabilities, model.predict(images[::9]).probabilities, atol=1e-4)


def test_a_lightning_checkpoint(scenario, source, tmp_path, capsys):
    torch.manual_seed(0)
    own = timm.create_model("test_resnet", layers=[1, 1, 1, 1], channels=[8, 8, 16, 16])
    own.fc = nn.Sequential(nn.Linear(16, 12), nn.ReLU(), nn.Dropout(0.1), nn.Linear(12, 3))
    state = {f"model.{name}": tensor for name, tensor in train(own, source).state_dict().items()}
    saved = {"state_dict": state, "hyper_parameters": {"data": PurePosixPath("tiles")}, "epoch": 3}
    torch.save(saved, tmp_path / "last.ckpt")
    model = PLAIN | {"backbone": "test_resnet", "checkpoint": str(tmp_path / "last.ckpt")}
    model["arguments"] = {"channels": [8, 8, 16, 16]}

    rig = rig_of(scenario, tmp_path / "run", model | {"classes": CLASSES})
    check_start(rig, own, source)
    check_export(rig, source)


def test_a_transformers_model_whose_weights_are_not_shipped(scenario, source, tmp_path):
    import transformers

    def vit(folder):
        sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
        config = transformers.ViTConfig(**sizes, num_hidden_layers=2, patch_size=8, image_size=32)
        transformers.ViTModel(config).save_pretrained(folder)
        return safetensors.numpy.load_file(folder / "model.safetensors")

    weights, _ = vit(tmp_path / "phikon"), vit(tmp_path / "other")
    model = PLAIN | {"backbone": f"transformers:{tmp_path / 'phikon'}", "ship_weights": False}
    with pytest.raises(tada.TadaError, match="would pass on the weights"):
        rig_of(scenario, tmp_path / "run", model, "training.depth=1")
    rig = rig_of(scenario, tmp_path / "run", model)

    def with_copy(path):
        config = yaml.safe_load((file := rig.sites["site-1"].path).read_text())
        file.write_text(yaml.safe_dump(config | {"weights": str(path)}))
        rig.restart("site-1")

    def verdict():
        return next(found[1:] for found in examine(rig.sites["site-1"]) if found[0] == "weights")

    torch.save({k: torch.tensor(a) for k, a in weights.items()}, tmp_path / "copy.bin")
    with_copy(tmp_path / "copy.bin")
    check_export(rig, source)
    sent = (rig.folder / PACKAGE).read_bytes() + b"".join(data for _, data in rig.received)
    assert not any(a.tobytes() in sent for a in weights.values() if a.std() > 0)
    assert str(tmp_path).encode() not in sent + rig.saved.plan.model_dump_json().encode()

    assert verdict()[0] is Grade.OK
    with_copy(tmp_path / "other")
    assert verdict()[0] is Grade.FAILED and "not the source's" in verdict()[1]
    with pytest.raises(tada.TadaError, match="does not hold the weights"):
        tada.load_model(rig.folder)
    shared = tada.load_model(rig.folder, weights=tmp_path / "phikon")
    assert shared.classes == rig.saved.state.classes


def test_a_plug_in_module(scenario, source, tmp_path, monkeypatch):
    entry = {"tada.encoders": "our-net = our_net:Net"}
    install(monkeypatch, tmp_path / "installed", "our_net", PLUG_IN, entry)
    from our_net import Net

    torch.manual_seed(0)
    own = train(Net(12, 3), source)
    torch.save({"model_state_dict": own.state_dict()}, tmp_path / "own.pt")
    model = PLAIN | {"backbone": "our-net", "arguments": {"width": 12, "outputs": 3}}
    model |= {"checkpoint": str(tmp_path / "own.pt"), "classes": CLASSES}
    # A site's own offset would make its scores differ from the stored shared model's.
    uncentred = "method=tada", "method_options.centring=0"
    rig = rig_of(scenario, tmp_path / "run", model, "privacy.min_patients=1", *uncentred)
    check_start(rig, own, source)
    check_export(rig, source)

    shared, counts = tada.load_model(rig.folder / "model.safetensors"), 0
    for name in THREE:
        samples = read_samples(DataSettings(data=scenario.with_name(f"{name}.csv")))
        test = [sample for sample in samples if sample.is_scored]
        labels = shared.predict([sample.path for sample in test]).labels
        counts += sum(sample.label == label for sample, label in zip(test, labels, strict=True))
    assert counts == np.trace(rig.saved.history[-1].scores)
