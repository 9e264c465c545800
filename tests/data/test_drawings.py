"""Whatever program outlined a slide, its tiles get the same labels; and no file goes unnoticed."""

import json

import numpy as np
import pytest
from PIL import Image
from sample_files import PINK, aperio, asap, box, write_annotations, write_slide

from tada.data import DataSettings, Scale, read_samples
from tada.data.drawings import read_shapes
from tada.data.masks.instances import Nuclei
from tada.data.slides.slide import open_slide
from tada.runtime.errors import TadaError
from tada.scores import slide_map
from tada.scores.predictions import Predictions
from tada.tasks.nuclei.outputs import Files, write_image
from tada.tasks.nuclei.predicting import LEGEND, LEGEND_NAME

SCALE = Scale(256, 0.5)
FIRST, SECOND = box(0, 0, 256, 256), box(256, 0, 512, 256)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "tumour").mkdir()
    write_slide(tmp_path / "tumour/a.tif", (1024, 512), [(0, 0, 768, 256, PINK)])
    return tmp_path / "tumour"


def labels(folder):
    return [
        sample.label
        for sample in read_samples(DataSettings(label_tiles=True, data=folder.parent), scale=SCALE)
    ]


def feature(ring, id="1", **properties):
    geometry = {"type": "Polygon", "coordinates": [ring]}
    return {"type": "Feature", "id": id, "geometry": geometry, "properties": properties}


FAT, OTHER = {"name": "fat"}, {"name": "other"}
FORMS = {
    "a.xml": asap(("fat", FIRST), ("None", SECOND)),
    "A.XML": aperio(("fat", [('Type="0"', FIRST), ('Type="4"', SECOND)])),
    "a.tif.xml": aperio(("", [('Type="2" Text="fat"', [(-40, -40), (296, 296)])])),
    "a_annotations.xml": aperio(("fat", [("", box(0, 0, 512, 256)), ('NegativeROA="1"', SECOND)])),
    "a.annotations": aperio(("fat", [('Type="Rectangle"', [(0, 0), (256, 256)])])),
    "a.json": [
        feature(FIRST, "PathAnnotationObject", classification=FAT),
        feature(SECOND, "PathTileObject", classification=OTHER),
        feature(SECOND, "TMACoreObject", classification=OTHER),
    ],
    "a.tif.json": [
        feature(FIRST, object_type="annotation", classification=FAT),
        feature(SECOND, object_type="detection", classification=OTHER),
    ],
    "a.geojson": feature(
        SECOND, objectType="tmaCore", childObjects=[feature(FIRST, classification=FAT)]
    ),
    "a.tif.geojson": {"features": [feature(FIRST, label="fat")]},
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("name", FORMS)
def test_every_form_labels_the_same_tile(folder, name, encoding, capsys):
    form = FORMS[name]
    (folder / name).write_text(form if isinstance(form, str) else json.dumps(form), encoding)
    assert labels(folder) == ["fat", None, None]
    assert "Warning" not in capsys.readouterr().err


@pytest.mark.parametrize(
    "text", [asap(("None", FIRST)), aperio(("", [("", FIRST)])), json.dumps([feature(FIRST)])]
)
def test_outlines_without_a_name_are_of_the_slides_class(folder, text):
    (folder / ("a.xml" if "<" in text else "a.json")).write_text(text)
    assert labels(folder) == ["tumour", None, None]


def test_unnamed_layers_stay_apart(folder):
    (folder / "a.xml").write_text(aperio(("", [("", FIRST)]), ("Layer 2", [("", SECOND)])))
    assert labels(folder) == ["1", "2", None]


def test_a_derived_class_in_any_form(tmp_path):
    forms = [
        {"name": "Tumor: Positive"},
        {"names": ["Tumor", "Positive"]},
        {"name": "Positive", "parentClass": {"name": "Tumor"}},
    ]
    (path := tmp_path / "a.json").write_text(
        json.dumps([feature(FIRST, classification=c) for c in forms])
    )
    assert [shape.label for shape in read_shapes(path)] == ["Tumor: Positive"] * 3


def test_asap_counts_from_the_corner_of_the_glass(tmp_path):
    (path := tmp_path / "a.xml").write_text(asap(("fat", SECOND)))
    assert read_shapes(path, corner=(256, 0))[0].polygons[0][0].tolist() == FIRST


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.tif.ndpa", "<annotations/>", "a form that is not read"),
        ("a.qpdata", "", "a form that is not read"),
        ("a.json", '{"shapes": [{"points": []}]}', "a form that is not read"),
        ("a.xml", asap(("fat", FIRST))[:-30], "not XML as ASAP"),
    ],
)
def test_annotations_that_cannot_be_read_stop_the_run(folder, name, text, cause):
    (folder / name).write_text(text)
    with pytest.raises(TadaError, match=f"{name} .*{cause}"):
        labels(folder)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.xml", "<Scanner/>"),
        ("a.xml", asap(("fat", FIRST), kind="PointSet")),
        ("a - second reader.xml", asap(("fat", FIRST))),
    ],
)
def test_a_file_that_labels_nothing_is_pointed_out(folder, name, text, capsys):
    (folder / name).write_text(text)
    assert labels(folder) == ["tumour"] * 3 and name in capsys.readouterr().err


def test_the_annotations_of_a_namesake_are_its_own(folder, capsys):
    write_slide(folder / "a-2.tif", (1024, 512), [(0, 0, 256, 256, PINK)])
    write_annotations(folder / "a-2.geojson", ("fat", [FIRST]))
    assert labels(folder) == ["fat", *["tumour"] * 3] and not capsys.readouterr().err


def test_predictions_are_neither_annotations_nor_images(folder, capsys):
    def read(masks):
        samples = read_samples(
            DataSettings(label_tiles=True, data=folder.parent), scale=SCALE, masks=masks
        )
        return [(sample.name, sample.label, sample.masks) for sample in samples]

    (image := Image.new("RGB", (32, 32), PINK)).save(folder / "b.png")
    before = read(masks=False), read(masks=True)
    tiles = [
        s.part
        for s in read_samples(DataSettings(label_tiles=True, data=folder / "a.tif"), scale=SCALE)
    ]
    found = Predictions(("fat", "tumour"), np.full((3, 2), 0.5), *np.zeros((3, 3)))
    slide_map.write_geojson(folder / "a.geojson", tiles, found)
    slide = open_slide(folder / "a.tif")
    slide_map.write_heat_map(folder / "a.png", slide, tiles, found, ("", np.zeros(3)))
    nuclei = Nuclei.of(np.pad(np.ones((8, 8), int), 12), ["fat"], confidence=np.ones(1))
    files = Files.named(folder / "found-nuclei", "b", tiff=False)
    write_image(files._replace(outlines=folder / "b.geojson"), image, nuclei, ["fat"])
    LEGEND.write_json(folder / "found-nuclei" / LEGEND_NAME, {})
    assert (read(masks=False), read(masks=True)) == before and not capsys.readouterr().err
    assert not read_samples(DataSettings(label_tiles=True, data=folder / "b.png"), masks=True)[
        0
    ].masks
