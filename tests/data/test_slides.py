import json

import numpy as np
import pytest
from sample_files import PINK, PURPLE, box, damage, write_annotations, write_pictures, write_slide

from tada.data import DataSettings, Scale, read_samples
from tada.data.images.loading import UnreadableImage, content_key, load_image
from tada.data.sample import Tile
from tada.data.slides.annotations import read_annotations
from tada.runtime.errors import TadaError

SCALE = Scale(128, 1.0)
PATCHES = [(256, 256, 1280, 1024, PINK), (1536, 1280, 1792, 1536, PURPLE)]
TISSUE = [Tile(x, y, 256) for y in (256, 512, 768) for x in (256, 512, 768, 1024)]
TISSUE.append(Tile(1536, 1280, 256))


@pytest.fixture
def slide(tmp_path):
    return write_slide(tmp_path / "s.tif", (2100, 1700), PATCHES)


def read(data, scale=SCALE, **settings):
    return read_samples(DataSettings(data=data, **settings), scale=scale)


def test_tissue_is_tiled_at_the_models_scale_and_no_file_is_written(slide, tmp_path):
    samples = read(tmp_path)
    assert [sample.part for sample in samples] == TISSUE
    assert {(s.slide, s.patient, s.patient_known) for s in samples} == {("s.tif", "s.tif", False)}
    assert (np.asarray(load_image(samples[0])) == PINK).all()
    assert (np.asarray(load_image(samples[-1])) == PURPLE).all()
    assert len(set(map(content_key, samples))) == len(samples)
    assert list(tmp_path.iterdir()) == [slide]
    assert {sample.part.side for sample in read(slide, mpp=0.5)} == {128}


def test_a_large_tile_comes_from_a_coarser_level(slide):
    (sample,) = read(slide, Scale(128, 8.0))
    image = load_image(sample)
    assert (sample.part.side, image.size, image.getpixel((128, 128))) == (2048, (512, 512), PINK)


def test_an_unknown_scale_is_asked_for(slide, tmp_path):
    with pytest.raises(TadaError, match="--mpp"):
        read(slide, Scale(128, None))
    for mpp in (None, 25400 / 72):
        bare = write_slide(tmp_path / "bare.tif", (2100, 1700), PATCHES, mpp)
        with pytest.raises(TadaError, match="--slide-mpp"):
            read(bare)
        assert [sample.part for sample in read(bare, slide_mpp=0.5)] == TISSUE
    assert [sample.part for sample in read(bare, mpp=0.5)] == TISSUE
    assert {sample.part.side for sample in read(bare, Scale(128, None), mpp=0.5)} == {128}


def test_a_slide_that_gives_no_tiles_is_one_unreadable_image(tmp_path):
    write_slide(tmp_path / "coarse.tif", (2100, 1700), PATCHES, mpp=5)
    write_slide(tmp_path / "fine.tif", (2100, 1700), PATCHES, mpp=0.5)
    write_slide(tmp_path / "glass.tif", (2100, 1700), [])
    (tmp_path / "broken.svs").write_bytes(b"II*\0 and no more")
    samples = {sample.name: sample for sample in read(tmp_path)}
    causes = {"coarse.tif": "too coarse", "glass.tif": "no tissue", "broken.svs": "cannot open"}
    assert len(samples) == len(causes) + len(TISSUE)
    for name, cause in causes.items():
        with pytest.raises(UnreadableImage, match=cause):
            load_image(samples[name])
    assert "the limit is 2,000,000" in read(tmp_path / "fine.tif", Scale(1, 0.5))[0].problem


def test_annotations_label_the_tiles_that_they_cover(slide, tmp_path):
    write_annotations(
        tmp_path / "s.geojson",
        ("Tumor", [box(512, 256, 768, 512)]),
        ("Stroma", [box(200, 200, 1100, 1024), box(256, 768, 512, 1024)]),
        ("Ignore*", [box(768, 768, 1024, 1024)]),
    )
    assert [sample.label for sample in read(slide)] == [
        *("Stroma", "Tumor", "Stroma", None),
        *("Stroma", "Stroma", "Stroma", None),
        *(None, "Stroma", None, None),
        None,
    ]


def test_a_table_gives_slides_their_labels_patients_and_annotations(slide, tmp_path):
    write_slide(tmp_path / "t.tif", (2100, 1700), PATCHES[1:])
    write_pictures(tmp_path, "a.png")
    write_annotations(tmp_path / "drawn.json", ("fat", [box(0, 0, 512, 512)]))
    (table := tmp_path / "t.csv").write_text(
        "path,label,patient,split,annotations\n"
        "s.tif,tumour,p1,train,drawn.json\nt.tif,tumour,p2,test,\na.png,fat,p1,,\n"
    )
    samples = read(table)
    assert [sample.label for sample in samples] == ["fat", *[None] * 12, "tumour", "fat"]
    assert (samples[13].name, samples[13].patient) == ("t.tif#1536,1280,256", "p2")
    assert samples[13].split == "test"


def test_a_table_can_name_a_tile(slide, tmp_path):
    (tmp_path / "t.csv").write_text('path\n"s.tif#1536,1280,100"\n"s.tif#9000,0,100"\n')
    inside, outside = read(tmp_path / "t.csv", None)
    assert (np.asarray(load_image(inside)) == PURPLE).all()
    with pytest.raises(UnreadableImage, match="outside the slide"):
        load_image(outside)


def test_a_damaged_part_of_a_slide_spoils_only_its_own_tiles(slide):
    damage(slide, level=0, tile=1)
    for sample in read(slide):
        if sample.part.x // 512 == 1 and sample.part.y < 512:
            with pytest.raises(UnreadableImage, match="a part of this slide is damaged"):
                load_image(sample)
        else:
            assert load_image(sample).getpixel((0, 0)) in (PINK, PURPLE)


def test_the_forms_of_qupaths_exports(tmp_path):
    square = {"type": "Polygon", "coordinates": [box(0, 0, 9, 9)]}
    two = {"type": "MultiPolygon", "coordinates": [[box(0, 0, 3, 3)], [box(5, 5, 9, 9)]]}
    features = [
        {"geometry": two, "properties": {"classification": {"names": ["Tumor", "Positive"]}}},
        {"geometry": square, "properties": {"name": "Annotation 2"}},
        {"geometry": square, "properties": {"objectType": "tile", "classification": {"name": "x"}}},
        {
            "geometry": {"type": "Point", "coordinates": [1, 1]},
            "properties": {"classification": {"name": "y"}},
        },
    ]
    (path := tmp_path / "a.geojson").write_text(json.dumps(features))
    assert [region.label for region in read_annotations(path, (10, 10))] == ["Tumor: Positive"] * 2


def test_faulty_annotations_are_refused(slide, tmp_path):
    write_annotations(tmp_path / "s.geojson", ("Tumor", [box(5000, 0, 6000, 100)]))
    with pytest.raises(TadaError, match="drawn on another slide"):
        read(slide)
    (tmp_path / "s.geojson").write_text('{"features": [1]}')
    with pytest.raises(TadaError, match=r"s\.geojson is not GeoJSON"):
        read(slide)
