"""Every format of annotated nuclei gives the same nuclei, or a message that names the cause."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image
from sample_files import PINK, aperio, asap, box, write_slide
from scipy.io import savemat

from tada import TadaError
from tada.data import DataSettings, Scale, read_samples
from tada.data.masks.instances import Nuclei
from tada.data.survey import survey
from tada.tasks.nuclei.fields import load_field

SCALE = Scale(64, 0.5)
NUMBERS = {1: "tumour", 2: "immune"}
BOXES = {7: (2, 3, 10, 9), 300: (10, 3, 14, 12), 41: (20, 12, 30, 20)}
INSTANCES = np.zeros((20, 30), np.uint16)
for number, (left, top, right, bottom) in BOXES.items():
    INSTANCES[top:bottom, left:right] = number
CLASSES = np.select([INSTANCES == 300, INSTANCES > 0], [2, 1]).astype(np.uint8)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.new("RGB", (30, 20), PINK).save("a.png")
    Image.fromarray(INSTANCES).save("ids.png")
    Image.fromarray(CLASSES).save("kinds.png")


def samples(*lines: str, header="path,instances,classes,split,complete", **settings):
    Path("t.csv").write_text("\n".join([header, *lines]))
    reading = DataSettings(**{"data": "t.csv", "class_numbers": NUMBERS, **settings})
    return read_samples(reading, masks=True, scale=SCALE)


def nuclei(line: str, **settings) -> Nuclei:
    return load_field(samples(line, **settings)[0], SCALE)[1]


def assert_expected(found: Nuclei, names=("tumour", "immune")) -> None:
    assert (found.class_map(names) + 1 == CLASSES).all()
    assert found.count == len(set(zip(found.instances.flat, INSTANCES.flat, strict=True))) - 1 == 3


def feature(name, *corners, kind="annotation", **more) -> dict:
    properties = {"objectType": kind} | ({"classification": {"name": name}} if name else {})
    geometry = {"type": "Polygon", "coordinates": [box(*corners)]}
    return {"type": "Feature", "geometry": geometry, "properties": properties, **more}


def draw(*more: dict, path="a.geojson") -> None:
    names = ("tumour", "immune", "tumour")
    features = [feature(name, *b) for name, b in zip(names, BOXES.values(), strict=True)]
    Path(path).write_text(json.dumps({"type": "FeatureCollection", "features": [*features, *more]}))


def test_mask_images_however_they_are_saved():
    small = np.unique(INSTANCES, return_inverse=True)[1].astype(np.uint8)
    indexed = Image.fromarray(small)
    indexed.putpalette([0, 0, 0, 255, 0, 0, 0, 255, 0, 9, 9, 200])
    saved = {
        "16.png": Image.fromarray(INSTANCES),
        "32.tif": Image.fromarray(INSTANCES.astype(np.int32) * 1_000_000),
        "float.tif": Image.fromarray(INSTANCES.astype(np.float32)),
        "indexed.png": indexed,
        "grey.bmp": Image.fromarray(small).convert("RGB"),
        "alpha.png": Image.fromarray(small).convert("RGBA"),
    }
    for name, image in saved.items():
        image.save(name)
        assert_expected(nuclei(f"a.png,{name},kinds.png"))
    np.save("one.npy", INSTANCES)
    np.save("two.npy", np.dstack([INSTANCES, CLASSES]).astype(float))
    np.save("stack.npy", np.stack([np.zeros((20, 30, 2)), np.dstack([INSTANCES, CLASSES])]))
    for cells in ("one.npy,kinds.png", "two.npy", "stack.npy#1"):
        assert_expected(nuclei(f"a.png,{cells}"))


@pytest.mark.parametrize("cells", ["ids.png,two.npy", "ids.png,z.npy#1", "z.npy#0,z.npy#1"])
def test_classes_from_a_channel_or_a_stack(cells):
    np.save("two.npy", np.dstack([INSTANCES, CLASSES]))
    np.save("z.npy", np.stack([INSTANCES, CLASSES]))
    assert_expected(nuclei(f"a.png,{cells}"))


def test_a_nucleus_has_the_class_of_most_of_its_pixels():
    classes = CLASSES.copy()
    classes[3:5, 2:10], classes[12:, 20:] = 2, 0
    Image.fromarray(classes).save("kinds.png")
    assert nuclei("a.png,ids.png,kinds.png").labels == ("tumour", None, "immune")
    assert nuclei("a.png,ids.png").labels == (None,) * 3


def test_a_black_and_white_mask_has_a_nucleus_for_each_piece():
    Image.fromarray(INSTANCES > 0).save("ids.png")
    assert nuclei("a.png,ids.png").areas.tolist() == [48 + 36, 80]


@pytest.mark.parametrize(
    ("cells", "setting", "complete"),
    [
        (",", None, False),
        ("test,", None, True),
        (",", True, True),
        (",FALSE", True, False),
        (",yes", None, True),
        ("test,no", None, False),
    ],
)
def test_unannotated_pixels_are_unknown_unless_someone_says_otherwise(cells, setting, complete):
    known = nuclei(f"a.png,ids.png,kinds.png,{cells}", complete=setting).known
    assert (known == (complete | (INSTANCES > 0))).all()


def test_class_names_follow_the_rules_of_labels():
    line = "a.png,ids.png,kinds.png"
    assert samples(line, class_numbers={})[0].labels == ("1", "2")
    assert samples(line, class_numbers={1: "cell", 2: "Cell"})[0].labels == ("Cell",)
    assert samples(line, synonyms={"lymphocyte": "immune"})[0].labels == ("lymphocyte", "tumour")
    left = nuclei(line, ignore="Immune", complete=True)
    assert left.labels == ("tumour", "tumour") and (left.known == (CLASSES != 2)).all()
    with pytest.raises(TadaError, match=r"kinds\.png has nuclei of class 2, which has no name"):
        samples(line, class_numbers={1: "tumour"})
    with pytest.raises(TadaError, match='Did you mean "tumor"'):
        samples(line, classes="tumor")


def test_consep_as_downloaded():
    for split in ("Train", "Test"):
        for kind in ("Images", "Overlay", "Labels"):
            Path("CoNSeP", split, kind).mkdir(parents=True)
        for kind in ("Images", "Overlay"):
            Image.new("RGB", (30, 20), (len(split), 0, 0)).save(f"CoNSeP/{split}/{kind}/1.png")
        types = np.choose(CLASSES, [0, 4, 2 if split == "Train" else 7])
        savemat(
            f"CoNSeP/{split}/Labels/1.mat", {"inst_map": 1.0 * INSTANCES, "type_map": 1.0 * types}
        )
    test, train = read_samples(DataSettings(data="CoNSeP"), masks=True)
    assert (test.split, train.split, train.label) == ("test", "train", None)
    assert_expected(found := load_field(train, SCALE)[1], ("malignant epithelial", "inflammatory"))
    assert found.complete and "endothelial" in test.labels


def test_mat_files_of_hovernet_have_numbers_that_the_user_names():
    savemat(
        "inferred.mat",
        {"inst_map": INSTANCES, "inst_uid": [[300], [7], [41]], "inst_type": [[2], [1], [1]]},
    )
    savemat("own.mat", {"inst_map": INSTANCES, "type_map": CLASSES})
    for line in ("a.png,inferred.mat", "a.png,own.mat"):
        assert_expected(found := nuclei(line))
        assert not found.complete and samples(line, class_numbers={})[0].labels == ("1", "2")


def test_outlines_in_xml_and_in_hovernets_json():
    rings = [box(*corners) for corners in BOXES.values()]
    Path("asap.xml").write_text(asap(*zip(("tumour", "immune", "tumour"), rings, strict=True)))
    layers = ("tumour", [("", rings[0]), ("", rings[2])]), ("immune", [("", rings[1])])
    Path("aperio.xml").write_text(aperio(*layers))
    found = {
        str(number): {
            "contour": box(left, top, right - 1, bottom - 1)[:4],
            "type": 1 + (number == 300),
        }
        for number, (left, top, right, bottom) in BOXES.items()
    }
    Path("hovernet.json").write_text(json.dumps({"mag": None, "nuc": found}))
    for name in ("asap.xml", "aperio.xml", "hovernet.json"):
        assert_expected(nuclei(f"a.png,{name}"))


@pytest.mark.parametrize("kind", ["int64", "uint64", "float64"])
def test_masks_of_64_bits(kind):
    tifffile.imwrite("ids.tif", INSTANCES.astype(kind) * 2**33, compression="lzw")
    tifffile.imwrite("kinds.tif", CLASSES.astype(kind))
    assert_expected(nuclei("a.png,ids.tif,kinds.tif"))


def test_distant_nuclei_that_share_a_number_are_told_apart():
    ids = np.kron(np.arange(1, 401).reshape(20, 20), np.pad(np.ones((6, 6), int), 2))
    ids[4], ids[9, 9] = 0, 1  # Nuclei that are cut in two, or have a crumb, stay whole.
    Image.new("RGB", (200, 200), PINK).save("a.png")
    Image.fromarray(ids.astype(np.uint16)).save("ids.png")
    Image.fromarray((ids * (ids > 20)).astype(np.uint8)).save("wrapped.png")
    assert nuclei("a.png,ids.png").count == 400
    assert nuclei("a.png,wrapped.png").count == 379  # Number 256 has become 0.


@pytest.mark.parametrize("kind", ["annotation", "detection"])
def test_the_nuclei_of_a_class_as_one_multipolygon(kind):
    def merged(*boxes):
        geometry = {"type": "MultiPolygon", "coordinates": [[box(*corners)] for corners in boxes]}
        return {**feature("tumour", 0, 0, 1, 1, kind=kind), "geometry": geometry}

    several, crumbly = merged((0, 0, 4, 4), (20, 0, 25, 5)), merged((0, 9, 9, 18), (9, 18, 10, 19))
    Path("a.json").write_text(json.dumps([several, crumbly]))
    assert sorted(nuclei("a.png,a.json").areas) == [16, 25, 82]


def test_an_image_does_not_take_the_annotation_of_its_namesake():
    for case in ("set/a", "set/b"):
        Path(case).mkdir(parents=True)
        Image.open("a.png").save(f"{case}/1.png")
    savemat("set/a/1.mat", {"inst_map": INSTANCES})
    annotated, other = read_samples(DataSettings(data="set"), masks=True)
    assert annotated.masks and not other.masks


def test_lizard_as_downloaded():
    for name in ("Lizard/Lizard_Images1", "Lizard/Lizard_Labels/Labels"):
        Path(name).mkdir(parents=True)
    Image.open("a.png").save("Lizard/Lizard_Images1/dpath_1.png")
    stored = {"inst_map": INSTANCES, "id": [[300], [7], [41]], "class": [[5], [2], [2]]}
    savemat("Lizard/Lizard_Labels/Labels/dpath_1.mat", stored, do_compression=True)
    (sample,) = read_samples(DataSettings(data="Lizard"), masks=True)
    assert_expected(load_field(sample, SCALE)[1], ("epithelial", "eosinophil"))


def test_pannuke_as_downloaded():
    for kind in ("images", "masks"):
        Path(f"PanNuke/Fold 1/{kind}/fold1").mkdir(parents=True)
    masks = np.zeros((2, 20, 30, 6))
    masks[1, ..., 0], masks[1, ..., 4] = INSTANCES * (CLASSES == 1), 7 * (CLASSES == 2)
    masks[..., 5] = ~masks.any(axis=3)
    np.save("PanNuke/Fold 1/masks/fold1/masks.npy", masks)
    np.save("PanNuke/Fold 1/images/fold1/images.npy", np.full((2, 20, 30, 3), PINK, float))
    np.save("PanNuke/Fold 1/images/fold1/types.npy", ["Colon", "Breast"])
    empty, _ = read_samples(DataSettings(data="PanNuke"), masks=True)
    assert load_field(empty, SCALE)[1].complete and not empty.labels
    (sample,) = read_samples(DataSettings(data="PanNuke", where={"label": "breast"}), masks=True)
    pixels, found = load_field(sample, SCALE)
    assert (pixels == PINK).all() and sample.name == "Fold 1/images/fold1/images.npy#1"
    assert_expected(found, ("neoplastic", "epithelial"))


def test_an_array_among_images_is_a_stray_file():
    np.save("images.npy", np.zeros((3, 8)))
    assert [s.name for s in read_samples(DataSettings(data="."))] == [
        "a.png",
        "ids.png",
        "kinds.png",
    ]


def test_a_folder_of_images_instances_and_classes():
    for kind, name in {"images": "a.png", "instances": "ids.png", "classes": "kinds.png"}.items():
        Path("set", kind).mkdir(parents=True)
        Image.open(name).save(f"set/{kind}/x.png")
    (sample,) = read_samples(DataSettings(data="set", class_numbers=NUMBERS), masks=True)
    assert_expected(load_field(sample, SCALE)[1])


def test_qupath_objects(capsys):
    around, tile = feature("Tumor", 0, 0, 30, 20), feature("x", 0, 0, 9, 9, kind="tile")
    point = {**feature("x", 0, 0, 1, 1), "geometry": {"type": "Point", "coordinates": [1, 1]}}
    draw(around, tile, point)
    assert_expected(found := nuclei("a.png,a.geojson"))
    assert not found.complete and "are left out: 1" in capsys.readouterr().err

    draw(
        feature(
            None, 14, 0, 24, 9, kind="cell", nucleusGeometry=feature("", 16, 2, 19, 4)["geometry"]
        )
    )
    (sample,) = read_samples(DataSettings(data="a.png"), masks=True)
    found = load_field(sample, SCALE)[1]
    assert found.areas[found.labels.index(None)] == 6


def test_qupath_regions_say_where_every_nucleus_is_outlined():
    draw(feature("Region*", 0, 0, 16, 20), feature("Ignore*", 0, 0, 9, 10))
    found, known = nuclei("a.png,a.geojson"), INSTANCES == 41
    known[:, :16], known[:10, :9], known[INSTANCES == 7] = True, False, False
    assert (found.known == known).all() and sorted(found.areas) == [36, 80]


def test_the_nuclei_of_a_slide_fall_to_its_tiles_at_the_models_scale():
    write_slide(Path("s.tif"), (1024, 1024), [(0, 0, 384, 128, PINK)], mpp=0.25)
    draw(feature("immune", 120, 40, 140, 60), path="s.geojson")
    first, second, third = read_samples(DataSettings(data="s.tif"), masks=True, scale=SCALE)
    pixels, found = load_field(second, SCALE)
    assert pixels.shape == (64, 64, 3) and found.areas.tolist() == [6 * 10]
    assert (first.labels, third.masks) == (("immune", "tumour"), None)


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("sprung"),)


def spoil(name: str) -> None:
    colour = np.dstack([CLASSES, 0 * CLASSES, CLASSES])
    writers = {
        "small.png": lambda: Image.fromarray(INSTANCES.T).save(name),
        "lossy.png": lambda: Image.fromarray(CLASSES).save(name, "JPEG"),
        "colour.png": lambda: Image.fromarray(colour).save(name),
        "smooth.tif": lambda: Image.fromarray(INSTANCES / np.float32(2)).save(name),
        "cut.png": lambda: Path(name).write_bytes(Path("ids.png").read_bytes()[:60]),
        "other.mat": lambda: savemat(name, {"labels": INSTANCES}),
        "new.mat": lambda: Path(name).write_bytes(b"MATLAB 7.3 MAT-file".ljust(600)),
        "objects.npy": lambda: np.save(name, np.array([Trap()], object)),
        "pickle.npy": lambda: Path(name).write_bytes(pickle.dumps(Trap())),
        "stack.npy": lambda: np.save(name, np.zeros((3, 20, 30, 6))),
        "far.geojson": lambda: draw(feature("tumour", 40, 0, 50, 9), path=name),
    }
    writers.get(name, str)()


@pytest.mark.parametrize(
    ("name", "cause"),
    {
        "none.png": "no such file",
        "small.png": "20 x 30 pixels, and its image is 30 x 20",
        "lossy.png": "JPEG blurs",
        "colour.png": "in colour",
        "smooth.tif": "whole numbers",
        "cut.png": "truncated",
        "other.mat": "no inst_map, but labels",
        "new.mat": "-v7",
        "objects.npy": "plain numbers",
        "pickle.npy": "plain numbers",
        "stack.npy": "stack.npy#0",
        "far.geojson": "outside the image",
    }.items(),
)
def test_a_bad_mask_is_listed_with_its_cause_and_spoils_no_other_row(name, cause):
    spoil(name)
    bad, good = samples(f"a.png,{name}", "a.png,ids.png,kinds.png")
    assert name in bad.problem and cause in bad.problem and good.labels
    (listed,) = survey(DataSettings(data="t.csv")).unreadable
    assert listed.startswith("t.csv, row 2") and cause in listed and not Path("sprung").exists()


def test_faults_in_the_table():
    with pytest.raises(TadaError, match="row 2 has `classes`, and no `instances`"):
        samples("a.png,,kinds.png")
    with pytest.raises(TadaError, match='`complete` is "mostly"'):
        samples("a.png,ids.png,kinds.png,,mostly")
    with pytest.raises(TadaError, match='Did you mean "instances"'):
        samples("a.png,ids.png", header="path,instance")
    with pytest.raises(TadaError, match="instances: Mask"):
        samples("a.png,ids.png", header="path,Mask")
    assert samples("a.png,ids.png", header="path,Mask", columns={"instances": "Mask"})[0].masks
    Image.fromarray(np.arange(600, dtype=np.uint16).reshape(20, 30)).save("many.png")
    assert "swapped" in samples("a.png,kinds.png,many.png")[0].problem


def test_a_mask_of_classes_is_not_taken_for_nuclei():
    kinds = np.zeros((20, 30), np.uint8)
    kinds[::4, ::6], kinds[2::4, 3::6] = 1, 2
    Image.fromarray(kinds).save("kinds.png")
    assert "50 separate nuclei share 2 numbers" in samples("a.png,kinds.png")[0].problem


def test_bare_numbers_do_not_join_named_classes():
    def labels(known, **settings):
        reading = DataSettings(data="t.csv", **settings)
        return read_samples(reading, known=known, masks=True)[0].labels

    samples("a.png,ids.png,kinds.png")
    with pytest.raises(TadaError, match=r"bare numbers \(1, 2\).*class_numbers"):
        labels(["tumour", "immune"])
    assert labels(["1", "3"]) == labels(["tumour"], classes=[1, 2]) == ("1", "2")


def test_what_goes_unread_is_pointed_out(capsys):
    Image.fromarray(0 * CLASSES).save("blank.png")
    samples("a.png,ids.png,blank.png", "a.png,blank.png,blank.png", "a.png,ids.png", "a.png")
    assert "row 2: the mask under `classes` is 0" in (said := capsys.readouterr().err)
    assert "for 1 image." in said
    lines = survey(DataSettings(data="t.csv")).lines()
    assert lines[1:] == ["  (no class): 3 train, 0 test", "  (not annotated): 1 train, 0 test"]
    read_samples(DataSettings(data="t.csv"))
    assert "set `task: nuclei`" in capsys.readouterr().err
    samples("a.png,tumour", header="path,label")
    assert "`label` is not read" in capsys.readouterr().err


def test_a_survey_tells_nuclei_from_a_column_of_the_same_name():
    samples("a.png,ids.png,kinds.png")
    found = survey(DataSettings(data="t.csv"))
    assert found.lines()[0].startswith("1 image of 1 patient.")
    assert "class_numbers" in found.warnings[1] and "complete" in found.warnings[2]
    Path("t.csv").write_text("path,label,instances,classes\na.png,fat,12,3")
    assert survey(DataSettings(data="t.csv")).samples[0].labels == ("fat",)


def test_the_real_masks(real_data):
    settings = DataSettings(data=real_data / "nuclei/index.csv", where={"patient": "test_10"})
    for sample in read_samples(settings, masks=True)[:4]:
        found = load_field(sample, SCALE)[1]
        classes = np.asarray(Image.open(sample.masks.classes))
        assert (found.class_map(["1", "2", "3", "4"]) + 1 == classes).mean() > 0.999
