"""What runs on the CPU runs on CUDA too, with nearly the same result. Skipped without a GPU."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import TINY
from devices.tour import tour

from tada.adaptation.learner import Learner
from tada.adaptation.network import encoder_of
from tada.adaptation.site_data import Outcome
from tada.adaptation.state import NOISY_SUMS, State
from tada.adaptation.task import initial_state, load_model
from tada.data import DataSettings, read_samples, synthetic
from tada.encoders.augment import DRAWS
from tada.encoders.device import pick_device
from tada.encoders.embedding import embed, features_of
from tada.federation.updates import aggregate
from tada.package.file import Package
from tada.recipe import TASKS, Recipe
from tada.tasks.classification import export
from tada.tasks.classification.model import Classifier
from tada.tasks.preparing import prepare

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")

MODEL = TINY["model"]
RESNET = MODEL | {"backbone": "resnet10t", "size": 64}
LONG_VIT = MODEL | {"size": 256}
"""Enough tokens for attention's backward pass to be split over several blocks of threads."""


@dataclass(frozen=True)
class Run:
    folder: Path
    package: Package
    initial: State
    state: State
    outcomes: list[Outcome]


def table(data, name):
    return read_samples(DataSettings(data=data / f"{name}.csv"))


def prepared(data, folder, device, **settings):
    """The package, the first state and the three sites' learners."""
    recipe, cache = Recipe(**{"model": MODEL} | settings), folder / "cache"
    out = folder / "package.safetensors"
    package = prepare(table(data, "source"), recipe, out, cache=cache, device=device)
    classes = package.taxonomy.classes([synthetic.NEW_CLASS])
    learners = [
        Learner(package, table(data, site), recipe, classes, cache=cache, device=device)
        for site in synthetic.SITE_STAINS
    ]
    return package, initial_state(package, classes, recipe), learners


def federate(data, folder, device, **settings):
    package, initial, learners = prepared(data, folder, device, **settings)
    state = initial
    for round in range(1, Recipe(**settings).rounds + 1):
        sent = [learner.train(state, round).summands() for learner in learners]
        state = aggregate(state, {name: sum(s[name] for s in sent) for name in sent[0]})
    return Run(folder, package, initial, state, [learner.finish(state) for learner in learners])


def labels(run):
    return np.concatenate([outcome.after.labels for outcome in run.outcomes])


def assert_identical(one, other):
    assert one.package.digest == other.package.digest
    np.testing.assert_equal(one.state.arrays, other.state.arrays)
    for first, second in zip(one.outcomes, other.outcomes, strict=True):
        np.testing.assert_array_equal(first.after.probabilities, second.after.probabilities)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return synthetic.write_scenario(tmp_path_factory.mktemp("data"), {"model": MODEL}).parent


@pytest.fixture(scope="module")
def on_cuda(data, tmp_path_factory):
    return federate(data, tmp_path_factory.mktemp("on_cuda"), "cuda")


@pytest.fixture(scope="module")
def tiles():
    rng = np.random.default_rng(1)
    return [
        synthetic.tile(label, rng, synthetic.SITE_STAINS["site-1"])
        for label in synthetic.CLASSES * 4
    ]


def test_auto_picks_cuda():
    assert pick_device("auto") == torch.device("cuda:0")


def test_every_task_and_method_runs(tmp_path):
    assert {task for task, *_ in tour(tmp_path, "cuda")} == set(TASKS.names())


def test_training_fits_itself_into_little_memory(data, tmp_path, capsys):
    settings = {"model": LONG_VIT, "method": "tada", "training": {"depth": "all", "steps": 2}}
    _, state, (*_, learner) = prepared(data, tmp_path, "cuda", **settings)
    torch.cuda.reset_peak_memory_stats()
    expected = learner.train(state, 2).deltas["adapter/shift"]
    at_rest, peak = torch.cuda.memory_allocated(), torch.cuda.max_memory_allocated()
    torch.cuda.empty_cache()
    room = torch.cuda.memory_reserved() + 0.6 * (peak - at_rest)
    torch.cuda.set_per_process_memory_fraction(room / torch.cuda.mem_get_info()[1])
    try:
        found = learner.train(state, 2).deltas["adapter/shift"]
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert "ran out of memory" in capsys.readouterr().err
    assert np.corrcoef(found, expected)[0, 1] > 0.9


@pytest.mark.parametrize("model", [MODEL, RESNET], ids=["vit", "resnet"])
def test_features_in_mixed_precision_agree_with_the_cpus(data, tmp_path, model):
    samples, out = table(data, "source"), tmp_path / "package.safetensors"
    package = prepare(samples, Recipe(model=model), out, cache=tmp_path, device="cpu")
    exact, mixed = (
        embed(encoder_of(package, device), samples, None, copies=1).features
        for device in ("cpu", "cuda")
    )
    assert mixed.dtype == torch.float32
    assert ((mixed - exact).norm(dim=2) / exact.norm(dim=2)).max() < 0.005


def test_embedding_queues_its_batches_without_waiting(on_cuda):
    backbone = encoder_of(on_cuda.package, "cuda")
    pixels, draws = np.zeros((300, 3, 32, 32), np.uint8), np.zeros((300, DRAWS))
    features_of(backbone, pixels, draws)
    backbone.batches.map = backbone.batches.queue
    torch.cuda.set_sync_debug_mode("error")
    try:
        assert features_of(backbone, pixels, draws).is_cuda
    finally:
        torch.cuda.set_sync_debug_mode("default")


def test_a_site_without_labels_learns_the_new_class(data, on_cuda):
    outcome = on_cuda.outcomes[2]
    assert outcome.model.weights["class/weight"].is_cuda
    rows = [i for i, s in enumerate(table(data, "site-3")) if s.label == synthetic.NEW_CLASS]
    assert synthetic.NEW_CLASS not in outcome.before.classes
    assert outcome.after.rows(rows).labels.count(synthetic.NEW_CLASS) >= 0.75 * len(rows) > 0


def test_a_federation_predicts_as_on_the_cpu(data, on_cuda, tmp_path):
    assert (labels(on_cuda) == labels(federate(data, tmp_path, "cpu"))).mean() >= 0.97


def test_the_same_seed_gives_the_same_result(data, on_cuda, tmp_path):
    assert_identical(on_cuda, federate(data, tmp_path, "cuda"))


@pytest.mark.parametrize("depth", [1, "all"])
@pytest.mark.parametrize("model", [LONG_VIT, RESNET], ids=["vit", "resnet"])
def test_the_backbone_trains_and_repeats(data, tmp_path, model, depth):
    settings = {"model": model, "rounds": 4, "training": {"depth": depth, "steps": 3}}
    run = federate(data, tmp_path / "first", "cuda", **settings)
    assert all(np.isfinite(array).all() for array in run.state.arrays.values())
    moved = {
        name.removeprefix("backbone/")
        for name, array in run.state.arrays.items()
        if name.startswith("backbone/") and (array != run.initial.arrays[name]).any()
    }
    blocks = [bool(moved.intersection(block)) for block in run.package.info.blocks]
    assert blocks == [depth == "all"] * (len(blocks) - 1) + [True]
    assert_identical(run, federate(data, tmp_path / "second", "cuda", **settings))


def test_backpack_gives_the_closed_forms_result(data, tmp_path):
    closed, backpack = (
        federate(
            data,
            tmp_path / kind,
            "cuda",
            method="tada",
            rounds=2,
            training={"gradients": kind, "steps": 3},
        )
        for kind in ("closed-form", "backpack")
    )
    assert closed.state.arrays["adapter/shift"].any()
    for name, array in closed.state.arrays.items():
        np.testing.assert_allclose(backpack.state.arrays[name], array, atol=1e-4, err_msg=name)


def test_private_summands_are_bounded_and_agree_with_the_cpus(data, tmp_path):
    found = {}
    for device in ("cpu", "cuda"):
        _, state, learners = prepared(data, tmp_path / device, device)
        found[device] = np.stack([s[NOISY_SUMS] for s in learners[0].patient_summands(state)])
    assert np.linalg.norm(found["cuda"], axis=(1, 2)).max() <= 1
    np.testing.assert_allclose(found["cuda"], found["cpu"], atol=0.01)


def test_a_private_package_is_prepared(data, tmp_path):
    pytest.importorskip("opacus")
    package, state, learners = prepared(
        data,
        tmp_path,
        "cuda",
        package={"epsilon": 100},
        model=MODEL | {"classes": synthetic.SOURCE_CLASSES},
    )
    assert package.info.epsilon == 100
    assert np.isfinite(learners[0].predict(state).probabilities).all()
    samples = table(data, "source")
    _, predictions = Classifier.source_only(package, "cuda").examine(samples, tmp_path / "cache")
    assert np.mean([s.label == p for s, p in zip(samples, predictions.labels, strict=True)]) > 0.6


def test_private_sites_federate(tmp_path):
    pytest.importorskip("opacus")
    pytest.importorskip("flwr")
    from tada_sim.run import simulate

    sites = [
        {"name": name, "data": f"{name}.csv", "classes": [synthetic.NEW_CLASS]}
        for name in synthetic.SITE_STAINS
    ]
    settings = {"model": MODEL, "device": "cuda", "sites": sites, "privacy": {"epsilon": 50}}
    results = simulate(synthetic.write_scenario(tmp_path, settings), tmp_path / "run")
    assert results["after"]["macro_f1"] > results["before"]["macro_f1"]
    assert synthetic.NEW_CLASS in (tmp_path / "run/sites/site-3/predictions.csv").read_text()


@pytest.fixture(scope="module")
def on_cpu(on_cuda):
    """The first site's model, saved on CUDA and loaded on the CPU."""
    folder = on_cuda.folder
    (folder / "package.safetensors").rename(folder / f"{on_cuda.package.digest}.safetensors")
    on_cuda.outcomes[0].model.save(folder / "model.safetensors")
    return load_model(folder / "model.safetensors", folder, "cpu")


def test_a_model_saved_on_cuda_predicts_on_the_cpu(on_cuda, on_cpu, tiles):
    expected = on_cuda.outcomes[0].model.predict(tiles).probabilities
    np.testing.assert_allclose(on_cpu.predict(tiles).probabilities, expected, atol=0.02)


def test_safetensors_export(on_cuda, tiles, tmp_path):
    model, path = on_cuda.outcomes[0].model, tmp_path / "model.safetensors"
    export.write_safetensors(model, path)
    for device, tolerance in {"cuda": 1e-5, "cpu": 0.02}.items():
        found = export.read_safetensors(path, device).predict(tiles).probabilities
        np.testing.assert_allclose(found, model.predict(tiles).probabilities, atol=tolerance)


def test_onnx_export(on_cuda, on_cpu, tiles, tmp_path):
    pytest.importorskip("onnxscript")
    pixels = np.stack([on_cpu.preprocessing.pixels(tile) for tile in tiles])
    export.write_onnx(on_cpu, tmp_path / "model.onnx", pixels)
    session = pytest.importorskip("onnxruntime").InferenceSession(tmp_path / "model.onnx")
    images = on_cpu.network.backbone.normalise(torch.from_numpy(pixels) / 255)
    (found,) = session.run(None, {"images": images.numpy()})
    expected = on_cuda.outcomes[0].model.predict(tiles).probabilities
    np.testing.assert_allclose(found, expected, atol=0.02)
