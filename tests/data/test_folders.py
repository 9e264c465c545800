import h5py
import numpy as np
import pytest
from sample_files import write_pictures

from tada.data import DataSettings, read_samples
from tada.data.loading import content_key, load_image
from tada.runtime.errors import TadaError


def listed(data, **settings):
    return {s.name: (s.label, s.split) for s in read_samples(DataSettings(data=data, **settings))}


def test_subfolders_are_classes_and_stray_files_are_ignored(tmp_path):
    write_pictures(tmp_path, "Tumor/a.PNG", "Tumor/case 1/b.jpg", "tumor /c.tif", "loose.png")
    write_pictures(tmp_path, "unlabelled/d.png", "Tumor/._a.png", "__MACOSX/a.png", ".git/e.png")
    write_pictures(tmp_path, "fat/images/f.png", "fat/masks/f.png")
    for stray in ("Tumor/Thumbs.db", "README", "notes.txt"):
        (tmp_path / stray).write_text("stray")
    (tmp_path / "Tumor/loop").symlink_to(tmp_path)
    assert {name: label for name, (label, _) in listed(tmp_path).items()} == {
        "Tumor/a.PNG": "Tumor",
        "Tumor/case 1/b.jpg": "Tumor",
        "tumor /c.tif": "Tumor",
        "fat/images/f.png": "fat",
        "loose.png": None,
        "unlabelled/d.png": None,
    }


def test_train_and_test_folders_are_splits(tmp_path):
    write_pictures(tmp_path, "Training/x/a.png", "test/x/b.png", "val/y/c.png", "test/d.png")
    assert listed(tmp_path) == {
        "Training/x/a.png": ("x", "train"),
        "test/x/b.png": ("x", "test"),
        "val/y/c.png": ("y", "test"),
        "test/d.png": (None, "test"),
    }
    assert list(listed(tmp_path, where={"label": "X", "split": "test"})) == ["test/x/b.png"]


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("train_set", "test_set"),
        ("Training Data", "Validation-images"),
        ("train2017", "holdout"),
        ("seg_train", "seg_test"),
        ("ISIC_Training_Input", "ISIC_Test_Input"),
    ],
)
def test_splits_go_by_many_names(tmp_path, train, test):
    write_pictures(tmp_path, f"{train}/testis/a.png", f"{test}/stress test/b.png")
    write_pictures(tmp_path, f"x/case 1/{test}/c.png")
    assert set(listed(tmp_path).values()) == {
        ("testis", "train"),
        ("stress test", "test"),
        ("x", "test"),
    }


@pytest.mark.parametrize("setting", [{"sheet": "1"}, {"where": {"label": ["x", "y"]}}])
def test_a_setting_that_matches_nothing_in_a_folder_is_refused(tmp_path, setting):
    write_pictures(tmp_path, "x/a.png")
    with pytest.raises(TadaError, match=f"`{next(iter(setting))}`"):
        listed(tmp_path, **setting)


def test_the_folder_around_the_class_folders_is_refused(tmp_path):
    write_pictures(tmp_path, "NCT-CRC-HE-100K/ADI/a.tif", "NCT-CRC-HE-100K/TUM/b.tif")
    with pytest.raises(TadaError, match=f"Give {tmp_path}/NCT-CRC-HE-100K as the data"):
        listed(tmp_path)
    assert len(listed(tmp_path, classes="NCT-CRC-HE-100K")) == 2


def test_an_empty_or_missing_folder_is_refused(tmp_path):
    with pytest.raises(TadaError, match="has no images"):
        listed(tmp_path)
    with pytest.raises(TadaError, match="no such file or folder"):
        listed(tmp_path / "gone")


def test_lc25000(tmp_path):
    root = tmp_path / "lung_colon_image_set"
    write_pictures(root, "lung_image_sets/lung_n/a.jpeg", "colon_image_sets/colon_aca/b.jpeg")
    for data in (tmp_path, root):
        assert [label for label, _ in listed(data).values()] == ["colon_aca", "lung_n"]


def test_ham10000(tmp_path):
    write_pictures(tmp_path, "HAM10000_images_part_1/ISIC_1.jpg", "part_2/ISIC_2.jpg")
    (tmp_path / "ham10000_images_part_1").symlink_to(tmp_path / "HAM10000_images_part_1")
    (table := tmp_path / "HAM10000_metadata").write_text(
        "lesion_id,image_id,dx,dx_type,age,sex,localization\n"
        "HAM_1,ISIC_1,bkl,histo,80.0,male,scalp\nHAM_2,ISIC_2,nv,histo,,male,face\n"
    )
    samples = read_samples(DataSettings(data=table))
    assert [(s.name, s.label, s.patient, load_image(s).size) for s in samples] == [
        ("ISIC_1", "bkl", "HAM_1", (8, 8)),
        ("ISIC_2", "nv", "HAM_2", (8, 8)),
    ]
    write_pictures(tmp_path, "other/ISIC_2.png")
    with pytest.raises(TadaError, match='row 3: "ISIC_2" could be'):
        read_samples(DataSettings(data=table))


def test_pcam(tmp_path):
    patches = np.random.default_rng(0).integers(0, 256, (2, 96, 96, 3), np.uint8)
    for split in ("train", "valid"):
        stem = tmp_path / f"camelyonpatch_level_2_split_{split}"
        with h5py.File(f"{stem}_x.h5", "w") as x, h5py.File(f"{stem}_y.h5", "w") as y:
            x["x"], y["y"] = patches, np.array([1, 0], np.uint8).reshape(2, 1, 1, 1)
            x.attrs["split"] = split
        meta = stem.with_name(f"{stem.name}_meta.csv")
        meta.write_text(
            ",coord_y,coord_x,tumor_patch,center_tumor_patch,wsi\n"
            f"0,0,0,True,True,{split}_1\n1,0,96,False,False,{split}_2\n"
        )
    samples = read_samples(DataSettings(data=tmp_path))
    assert [(s.label, s.patient, s.split) for s in samples] == [
        ("tumour", "train_1", "train"),
        ("normal", "train_2", "train"),
        ("tumour", "valid_1", "test"),
        ("normal", "valid_2", "test"),
    ]
    assert np.array_equal(load_image(samples[1]), patches[1])
    assert content_key(samples[0]) == content_key(samples[2]) != content_key(samples[1])

    (tmp_path / "t.csv").write_text(f"path\n{samples[1].name}\n")
    (again,) = read_samples(DataSettings(data=tmp_path / "t.csv"))
    assert np.array_equal(load_image(again), patches[1])

    meta.write_text("wsi\nonly\n")
    with pytest.raises(TadaError, match=r"has 2 patches, but .* 1 rows"):
        read_samples(DataSettings(data=tmp_path))
