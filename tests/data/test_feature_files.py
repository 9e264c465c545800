"""Features that were extracted elsewhere, in place of images. All of them are synthetic."""

import csv

import h5py
import numpy as np
import onnxruntime
import pytest
from PIL import Image

import tada
from tada.data import DataSettings, read_samples
from tada.data.feature_files import read_features
from tada.data.loading import content_key
from tada.data.sample import Sample, Tile, UnreadableImage
from tada.data.survey import survey
from tada.encoders.decoding import content_keys
from tada_client.predicting.export import export_model
from tada_sim.run import simulate

CORNERS = np.array([[0, 0], [512, 0], [0, 512], [2048, 512], [1024, 1536], [512, 512]])
VECTORS = np.arange(48, dtype=np.float32).reshape(6, 8)


def write(path, features=VECTORS, corners=CORNERS, extractor=None, **attributes):
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        file["features"], file["coords"] = features, corners
        file["coords"].attrs.update(attributes)
        if extractor:
            file["features"].attrs["encoder"] = extractor
    return path


@pytest.mark.parametrize(("attributes", "side"), [({"patch_size_level0": 448}, 448), ({}, 512)])
def test_a_slide_becomes_its_tiles_in_any_order(tmp_path, attributes, side):
    write(tmp_path / "tumour/a.h5", VECTORS.astype(np.float16), **attributes)
    assert not any(sample.label for sample in read_samples(DataSettings(data=tmp_path)))
    samples = read_samples(DataSettings(data=tmp_path, label_tiles=True))
    assert [s.part for s in samples] == [Tile(x, y, side) for x, y in CORNERS]
    assert {(s.label, s.slide, s.patient) for s in samples} == {("tumour", *["tumour/a.h5"] * 2)}
    order = [4, 0, 4, 2]
    vectors, causes = read_features([samples[row] for row in order], 8)
    assert np.array_equal(vectors, VECTORS[order]) and not causes


def test_a_table_names_files_slide_ids_and_rows(tmp_path):
    write(tmp_path / "h5_files/case-1.h5")
    np.save(tmp_path / "one.npy", VECTORS[3])
    np.save(tmp_path / "many.npy", VECTORS.astype(float))
    (tmp_path / "t.csv").write_text("path\ncase-1\none.npy\nmany.npy#5\nmany.npy\nmany.npy#6\n")
    samples = read_samples(DataSettings(data=tmp_path / "t.csv"))
    vectors, causes = read_features(samples, 8)
    assert np.array_equal(vectors[:-1], np.vstack([VECTORS, VECTORS[[3, 5]], VECTORS]))
    assert list(causes) == [14] and "no such row" in causes[14]
    assert len({sample.patient for sample in samples}) == 5


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:900]), "damaged"),
        (lambda path: write(path, VECTORS[:0], CORNERS[:0]), "no tiles"),
        (lambda path: write(path, corners=CORNERS[:3]), "an x and a y"),
        (lambda path: write(path, corners=0 * CORNERS), "the same"),
        (lambda path: h5py.File(path, "w").close(), 'no "features"'),
        (lambda path: path.unlink(), "No such file"),
    ],
)
def test_a_faulty_file_is_listed_with_its_cause(tmp_path, damage, cause):
    write(tmp_path / "good.h5")
    damage(write(tmp_path / "bad.h5"))
    (tmp_path / "t.csv").write_text("path\ngood.h5\nbad.h5\n")
    found = survey(DataSettings(data=tmp_path / "t.csv"), decode=True)
    assert len(found.samples) == 2 and [cause in line for line in found.unreadable] == [True]


def test_three_sites_adapt_on_features_alone(tmp_path):
    rng = np.random.default_rng(0)
    means = dict(zip(("tumour", "stroma", "mucus"), 2 * rng.normal(size=(3, 16)), strict=True))
    for party in ("source", "a", "b", "c"):
        shift, rows = rng.normal(size=16) * (party != "source"), ["path,label,patient,split"]
        for slide in range(33):
            label = list(means)[slide % (2 if party == "source" else 3)]
            features = means[label] + shift + rng.normal(size=(6, 16))
            write(tmp_path / party / f"{slide}.h5", features, extractor="uni_v1")
            split = "test" if slide > 23 else "train"
            shown = label * (party != "c" or split == "test")
            rows.append(f"{party}/{slide}.h5,{shown},{party}{slide},{split}")
        (tmp_path / f"{party}.csv").write_text("\n".join(rows))
    each = "label_tiles: true"
    sites = ", ".join(f"{{name: site-{n}, data: {n}.csv, classes: [mucus], {each}}}" for n in "abc")
    (tmp_path / "s.yaml").write_text(
        f"source: {{data: source.csv, {each}}}\nrounds: 2\n"
        f"privacy: {{min_patients: 3}}\nsites: [{sites}]"
    )
    rounds = []
    results = simulate(tmp_path / "s.yaml", tmp_path / "run", on_round=rounds.append)
    assert [(r.round, len(r.sites), r.macro_f1 > 50) for r in rounds] == [
        (1, 3, True),
        (2, 3, True),
    ]
    assert results["after"]["macro_f1"] > 90 > results["before"]["macro_f1"]
    site = tmp_path / "run/sites/site-c"
    assert len(list(csv.DictReader((site / "predictions.csv").open()))) == 198

    model = tada.load_model(site)
    _, predictions = model.predict_data(tmp_path / "c/32.h5")
    np.testing.assert_allclose(model.predict(features).probabilities, predictions.probabilities)
    export_model(model._model, site, "c", tmp_path / "export", onnx=True)
    session = onnxruntime.InferenceSession(tmp_path / "export/model.onnx")
    (probabilities,) = session.run(None, {"features": features.astype(np.float32)})
    np.testing.assert_allclose(probabilities, predictions.probabilities, atol=1e-4)

    with pytest.raises(tada.TadaError, match="8 features a tile, and the model reads 16"):
        model.predict_data(write(tmp_path / "narrow.h5"))
    with pytest.raises(tada.TadaError, match='extracted with "gigapath"'):
        model.predict_data(write(tmp_path / "other.h5", features, extractor="gigapath"))
    with pytest.raises(tada.TadaError, match="no images"):
        model.predict(Image.new("RGB", (32, 32)))


def test_keys_of_many_rows_at_once_are_those_of_each_alone(tmp_path):
    np.save(tmp_path / "all.npy", np.arange(12, dtype=np.float16).reshape(4, 3))
    places = [("all.npy", 3), ("gone.npy", 0), ("all.npy", 0), ("all.npy", 3), ("all.npy", 9)]
    samples = [Sample(name, tmp_path / name, None, name, part=part) for name, part in places]
    found = content_keys(samples)
    assert isinstance(found.pop(1), UnreadableImage) and len(set(found)) == 3
    assert found == [content_key(sample) for sample in samples if sample.name == "all.npy"]
