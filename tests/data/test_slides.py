import json

import numpy as np
import pytest
import tifffile
from sample_files import PINK, PURPLE, box, damage, write_annotations, write_pictures, write_slide

from tada.data import DataSettings, Scale, read_samples
from tada.data.loading import content_key, load_image
from tada.data.sample import Tile, UnreadableImage
from tada.data.slides.annotations import read_annotations
from tada.data.slides.pyramid import Pyramid
from tada.data.slides.slide import open_slide
from tada.data.slides.tissue import find_tissue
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


def test_a_wrong_stated_scale_is_corrected(tmp_path, capsys):
    for stated in (25, 0.5):
        write_slide(tmp_path / f"says-{stated}.tif", (2100, 1700), PATCHES, stated)
    for given in (0.5, {"*-25.tif": 0.5}):
        assert [sample.part for sample in read(tmp_path, slide_mpp=given)] == TISSUE * 2
        assert capsys.readouterr().err.count("microns per pixel, and is read with the 0.5") == 1


def ome_pixels():
    pixels = np.full((1100, 1500, 3), 242, np.uint8)
    pixels[256:512, 256:768], pixels[768:1024, 1024:1280] = PINK, PURPLE
    return pixels


@pytest.mark.parametrize(
    ("axes", "options"),
    [
        ("YXS", {"compression": "lzw"}),
        ("YXS", {"compression": "jpeg"}),
        ("YXS", {"compression": "jpeg2000"}),
        ("YXS", {"compression": 33003}),
        ("YXS", {"tile": None, "rowsperstrip": 90}),
        ("SYX", {}),
        ("CYX", {"photometric": "minisblack"}),
        ("CYX", {"photometric": "minisblack", "dtype": "uint16"}),
    ],
)
def test_ome_tiff_in_its_usual_forms(tmp_path, axes, options):
    options = {"tile": (192, 320), "photometric": "rgb", **options}
    pixels = ome_pixels() * np.uint16(16) if "dtype" in options else ome_pixels()
    scale = {"PhysicalSizeX": 500, "PhysicalSizeXUnit": "nm"}
    with tifffile.TiffWriter(path := tmp_path / "s.ome.tif") as file:
        file.write(np.zeros((600, 900, 3), np.uint8), metadata={"Name": "macro image"})
        for shrink, more in {
            1: {"subifds": 1, "metadata": {"axes": axes, **scale}},
            4: {"subfiletype": 1},
        }.items():
            level = pixels[::shrink, ::shrink]
            file.write(level if axes == "YXS" else np.moveaxis(level, 2, 0), **options, **more)
    samples = read(path)
    assert [s.part for s in samples] == [(256, 256, 256), (512, 256, 256), (1024, 768, 256)]
    for sample, colour in zip(samples, (PINK, PINK, PURPLE), strict=True):
        assert np.abs(np.asarray(load_image(sample), int) - colour).mean() < 2


def test_every_region_of_an_ome_tiff_is_that_of_its_array(tmp_path):
    pixels = (random := np.random.default_rng(0)).integers(0, 255, (300, 5000, 3), np.uint8)
    tifffile.imwrite(path := tmp_path / "s.ome.tif", pixels, tile=(48, 80), compression="zlib")
    padded = np.pad(pixels, ((0, 200), (0, 200), (0, 0)), constant_values=255)
    for x, y, side in [(4990, 290, 200), *random.integers(1, (5000, 300, 200), (20, 3)).tolist()]:
        found = open_slide(path).read(Tile(x, y, side))
        assert np.array_equal(found, padded[y : y + side, x : x + side])


def test_a_tile_that_is_left_out_is_white_and_one_that_is_cut_off_is_damaged(tmp_path):
    tile, path = np.full((256, 256, 3), PINK, np.uint8), tmp_path / "s.ome.tif"
    layout = {"shape": (256, 5120, 3), "dtype": "uint8", "tile": (256, 256)}
    tifffile.imwrite(path, iter([tile, None, *[tile] * 18]), **layout)
    with tifffile.TiffFile(path) as file:
        end = file.pages.first.dataoffsets[-1]
    path.write_bytes(path.read_bytes()[:end])
    assert Pyramid(path).read_region((256, 0), 0, (9, 9)).getpixel((0, 0)) == (255, 255, 255)
    with pytest.raises(UnreadableImage, match="cut short"):
        Pyramid(path).read_region((4864, 0), 0, (256, 256))


def test_an_ome_tiff_that_is_no_one_picture_is_refused(tmp_path):
    plane, options = np.zeros((64, 5000), np.uint8), {"tile": (64, 512), "photometric": 1}
    tifffile.imwrite(tmp_path / "a.ome.tif", [plane] * 5, metadata={"axes": "CYX"}, **options)
    with tifffile.TiffWriter(tmp_path / "b.ome.tif") as file:
        file.write(plane, **options)
        file.write(plane[:, :4500], **options)
    channels, scans = read(tmp_path)
    assert "several planes" in channels.problem and "2 scans" in scans.problem


@pytest.mark.parametrize("unscanned", [None, 0, 50, 128, 200, 235, 255])
@pytest.mark.parametrize(
    "glass", [(255,) * 3, (242,) * 3, (205,) * 3, (170,) * 3, (232, 222, 198), (225, 216, 228)]
)
def test_tissue_on_any_glass_beside_any_unscanned_area(glass, unscanned):
    random, shading = np.random.default_rng(0), np.linspace(0.94, 1, 400)[:, None]
    picture = np.full((400, 400, 3), glass) * shading
    picture[160:240, 160:240] *= np.array((0.92, 0.78, 0.88))  # pale eosin
    picture[160:200, 160:240] *= random.uniform(0.5, 0.9, (40, 80, 1))
    picture += random.normal(0, 2, picture.shape)
    if unscanned is not None:
        picture[:42], picture[:, -31:], picture[262:], picture[:, :130] = [unscanned] * 4
    overview = picture.clip(0, 255).reshape(100, 4, 100, 4, 3).mean((1, 3)).round()
    expected = np.zeros((100, 100), bool)
    expected[40:60, 40:60] = True
    assert (find_tissue(overview.astype(np.uint8)) == expected).all()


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
    assert [sample.label for sample in samples] == ["fat", *[None] * 13, "fat"]
    for passing, label in ((True, "tumour"), ("Tumour", "tumour"), (["fat"], None), (False, None)):
        assert [s.label for s in read(table, label_tiles=passing)[12:14]] == [None, label]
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
