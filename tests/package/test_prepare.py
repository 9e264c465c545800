from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
from sites import World, accuracy

from tada.data.loading import load_image
from tada.data.synthetic import SOURCE_CLASSES
from tada.equations.class_sums import patient_sums
from tada.package.file import Package
from tada.runtime.errors import TadaError
from tada.tasks.classification.model import Classifier

CLASSES = "model.classes=[tumour, fat, stroma]"


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    return World(tmp_path_factory.mktemp("world"))


@pytest.fixture
def checkpoint(tmp_path):
    torch.manual_seed(0)
    model = timm.create_model("test_resnet", num_classes=3, zero_init_last=False).eval()
    torch.save(model.state_dict(), tmp_path / "own.pt")
    return model, ("model.backbone=test_resnet", f"model.checkpoint={tmp_path / 'own.pt'}")


def test_a_package_holds_every_part_and_nothing_per_image(world):
    parts = {name: shapes for name, _, shapes in world.package.contents()}
    assert set(parts) == {"backbone", "features", "head", "classes", "laplace", "source", "anchor"}
    sizes = {size for name in set(parts) - {"backbone"} for s in parts[name].values() for size in s}
    patients = len({sample.patient for sample in world.source})
    assert max(sizes - {parts["head"]["weight"][1]}) <= patients / 10


def test_the_same_source_gives_the_same_bytes(world):
    assert world.prepare().digest == world.package.digest != world.prepare("seed=1").digest


@pytest.mark.parametrize("backbone", ["test_resnet", "test_vit", "test_convnext"])
def test_each_kind_of_backbone_learns_the_source(world, backbone):
    model = Classifier.source_only(world.prepare(f"model.backbone={backbone}"))
    labels = model.predict(map(load_image, world.source)).labels
    assert np.mean([a == s.label for a, s in zip(labels, world.source, strict=True)]) > 0.7


@pytest.mark.parametrize("with_images", [True, False])
def test_a_checkpoint_keeps_its_own_answers(world, checkpoint, with_images):
    own, settings = checkpoint
    package = world.prepare(*settings, CLASSES, source=world.source if with_images else None)
    assert package.taxonomy.source == ("tumour", "fat", "stroma")
    assert bool(package.part("source")) == with_images != bool(package.notes)
    unread = sum(stage["num_chs"] for stage in own.feature_info[-3:-1])
    weight = package.part("head")["weight"]
    assert weight.shape[1] == unread + own.num_features and not weight[:, :unread].any()
    images = [load_image(sample) for sample in world.source[:8]]
    pixels = np.stack([package.preprocessing.pixels(image) for image in images]) / 255
    mean, std = (np.reshape(own.pretrained_cfg[key], (3, 1, 1)) for key in ("mean", "std"))
    expected = own(torch.tensor((pixels - mean) / std).float()).softmax(1).detach()
    model = Classifier.source_only(package)
    assert model.predict(images).labels == [package.taxonomy.source[i] for i in expected.argmax(1)]
    unfaded = replace(model, calibration=replace(model.calibration, unfamiliar_above=np.inf))
    np.testing.assert_allclose(unfaded.predict(images).probabilities, expected, atol=1e-4)


def test_a_checkpoint_without_images_still_adapts(world, checkpoint):
    package = world.prepare(*checkpoint[1], CLASSES, source=None)
    assert "cross-domain" in package.notes[0]
    outcome = world.learner(world.sites[0], package=package)[0].finish(None)
    assert accuracy(world.sites[0], outcome.after) > accuracy(world.sites[0], outcome.before)


class Payload:
    def __reduce__(self):
        return pytest.fail, ("the checkpoint's code was run",)


def test_a_pickled_object_is_refused_and_not_run(world, tmp_path):
    torch.save(Payload(), tmp_path / "bad.pt")
    with pytest.raises(TadaError, match="not a plain state dict"):
        world.prepare(f"model.checkpoint={tmp_path / 'bad.pt'}", CLASSES, source=None)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("model.backbone=resnet118", 'Did you mean "resnet18"'),
        ("model.backbone=timm/resnet18", "Write hf-hub:timm/resnet18"),
        ("model.taps=[40]", "only the blocks 0 to 5"),
        ("taxonomy={tumor: [a, b]}", 'Did you mean "tumour"'),
        ("taxonomy={tumour: [a, fat]}", "stands in two places"),
    ],
)
def test_a_wrong_setting_is_named(world, setting, message):
    with pytest.raises(TadaError, match=message):
        world.prepare(setting)


def test_a_checkpoint_of_another_shape_is_named(world, checkpoint):
    with pytest.raises(TadaError, match=r'lists 2 classes, and .* "fc" has 3 outputs'):
        world.prepare(*checkpoint[1], "model.classes=[a, b]", source=None)


def test_a_checkpoint_that_guesses_gets_a_warning(world, checkpoint, capsys):
    world.prepare(*checkpoint[1], CLASSES)
    assert "hardly better than guessing" in " ".join(capsys.readouterr().err.split())


def test_weights_with_no_head_need_images(world, checkpoint):
    headless = *checkpoint[1], "model.keep_head=false"
    assert world.prepare(*headless).info.temperature != 1
    for settings in ((), (CLASSES,)):
        with pytest.raises(TadaError, match=r"needs a head|needs labelled images"):
            world.prepare(*headless, *settings, source=None)


def test_a_small_class_leaves_no_trace(world):
    rare = [
        replace(s, label="rare disease", patient=f"r{i}") for i, s in enumerate(world.sites[0][:4])
    ]
    package = world.prepare(source=[*world.source, *rare])
    assert b"rare disease" not in (world.folder / "package").read_bytes()
    for name, array in world.package.arrays.items():
        np.testing.assert_allclose(package.arrays[name], array, atol=1e-4)


PRIVATE = ("package.epsilon=8", f"model.classes=[{', '.join(SOURCE_CLASSES)}]")


def test_a_private_package_names_the_listed_classes_whatever_the_data(world):
    rare = [
        replace(s, label="rare disease", patient=f"r{i}") for i, s in enumerate(world.sites[0][:30])
    ]
    with pytest.raises(TadaError, match="List the source's classes"):
        world.prepare(PRIVATE[0])
    lacking = [sample for sample in world.source if sample.label != SOURCE_CLASSES[0]]
    assert world.prepare(*PRIVATE, source=lacking + rare).taxonomy.source == SOURCE_CLASSES
    assert b"rare disease" not in (world.folder / "package").read_bytes()


def test_a_private_package_is_noisy_anew_and_has_no_subspaces(world):
    one, other = (world.prepare(*PRIVATE) for _ in range(2))
    assert {name for name, _, _ in one.contents()} == {"backbone", "features", "head"}
    for name in ("features/mean", "head/weight"):
        assert not np.allclose(one.arrays[name], other.arrays[name])
    with pytest.raises(TadaError, match="patient is not given"):
        world.prepare(*PRIVATE, source=[replace(s, patient_known=False) for s in world.source])


@pytest.mark.parametrize("seed", range(5))
def test_no_patient_moves_the_private_sum_by_more_than_one(seed):
    torch.manual_seed(seed)
    features = torch.randn(40, 6).double() * torch.rand(40, 1) * 9
    members, patients = torch.eye(3).double()[torch.randint(3, (40,))], torch.randint(15, (40,))
    whole = patient_sums(features, members, patients, radius=2)
    for patient in patients.unique():
        rest = patients != patient
        without = patient_sums(features[rest], members[rest], patients[rest], radius=2)
        assert 0 < (whole - without).norm() <= 1 + 1e-9


def test_a_damaged_package_is_refused(world, tmp_path):
    (tmp_path / "cut").write_bytes((world.folder / "package").read_bytes()[:5000])
    with pytest.raises(TadaError, match="damaged"):
        Package.load(tmp_path / "cut")
