"""The importers, on synthetic imitations of the downloads' layouts."""

import sys

import downloads
import numpy as np
import pytest
from data_sets import read_csv
from PIL import Image
from scipy.io import savemat

BOX = (
    "<object><name>{}</name><bndbox><xmin>540</xmin><ymin>200</ymin><xmax>620</xmax>"
    "<ymax>280</ymax></bndbox></object>"
)
IDRID = "B. Disease Grading/2. Groundtruths/{} IDRiD_Disease Grading_{} Labels.csv"
TEXTS = {
    "HAM10000_metadata": "lesion_id,image_id,dx,localization\nHAM_1,ISIC_1,mel,face\n"
    "HAM_2,ISIC_2,nv,back\nHAM_3,ISIC_3,nv,lower extremity",
    "kaggle/lc25000_image_groups.csv": "filename,label,tissue,group_id\n"
    "colonca1.jpeg,colon_aca,colon,7\nlungscc1.jpeg,lung_scc,lung,9",
    "dataset-master/labels.csv": ',Image,Category\n,0,NEUTROPHIL\n,1,"BASOPHIL, MONOCYTE"\n,2,\n'
    ",3,MONOCYTE",
    **{
        f"BCCD/Annotations/BloodImage_0000{number}.xml": "<annotation>"
        + "".join(map(BOX.format, cells))
        + "</annotation>"
        for number, cells in enumerate((["RBC", "WBC"], ["WBC"], ["WBC"], ["WBC", "WBC"]))
    },
    "Class Labels of Dataset 1.csv": "image ID,class label\n1,2",
    "Class Labels of Dataset 2.csv": "image ID,class\n1,4",
    "ORIGA/OrigaList.csv": "Eye,Filename,ExpCDR,Set,Glaucoma\nOD,001.jpg,0.7,A,1",
    "full_df.csv": "ID,Left-Diagnostic Keywords,Right-Diagnostic Keywords,filename\n"
    + "".join(
        f"{number},{keywords},{number}_{side}.jpg\n"
        for number, keywords in enumerate(
            (
                "lens dust\uff0cnormal fundus,drusen\uff0csevere nonproliferative retinopathy",
                "severe proliferative diabetic retinopathy,cataract",
                "suspected moderate non proliferative retinopathy,low image quality",
            )
        )
        for side in ("left", "right")
    ),
    IDRID.format("a.", "Training"): "Image name,Retinopathy grade,Risk ,,\nIDRiD_001,3,2,,",
    IDRID.format("b.", "Testing"): "Image name,Retinopathy grade,Risk \nIDRiD_001,0,0",
    "PBC_dataset_normal_DIB/neutrophil/.DS_169665.jpg": "not an image",
}
IMAGES = (
    *(f"HAM10000_images_part_1/ISIC_{number}.jpg" for number in (1, 2, 3)),
    "lung_colon_image_set/colon_image_sets/colon_aca/colonca1.jpeg",
    "lung_colon_image_set/lung_image_sets/lung_scc/lungscc1.jpeg",
    *(f"images/{n}.jpg" for n in ("training/H/image_H_10", "training/H/image_H_9")),
    "images/test/AC/image_AC_0.jpg",
    *(f"PBC_dataset_normal_DIB/{name}.jpg" for name in ("neutrophil/SNE_1", "platelet/PLATELET_1")),
    *(f"BCCD/JPEGImages/BloodImage_0000{number}.jpg" for number in range(4)),
    *(f"Dataset {name}" for name in ("1/001.bmp", "1/001.png", "2/001.bmp")),
    "ChinaSet_AllFiles/CXR_png/CHNCXR_0001_1.png",
    *(f"MontgomerySet/{part}/MCUCXR_0001_0.png" for part in ("CXR_png", "ManualMask/leftMask")),
    *(f"Database/Images/{name}" for name in ("Im001_ACRIMA.jpg", "Im002_g_ACRIMA.JPG")),
    "ORIGA/Images_Cropped/001.jpg",
    *(f"preprocessed_images/{n}_{side}.jpg" for n in range(3) for side in ("left", "right")),
    *(
        f"B. Disease Grading/1. Original Images/{part} Set/IDRiD_001.jpg"
        for part in ("a. Training", "b. Testing")
    ),
    "Images/ytma10_010704_benign1_ccd.tif",
    *(f"{copy}8863/1/8863_idx5_x1_y51_class1.png" for copy in ("", "IDC_regular_ps50_idx5/")),
    "CoNSeP/Train/Images/train_1.png",
)
SIZES = {"BCCD": (640, 480), "Images": (896, 768), "CoNSeP": (300, 300)}
EXPECTED = {
    "skin": ["face/ISIC_1.jpg mel HAM_1", "lower extremity/ISIC_3.jpg nv HAM_3"],
    "colon": [
        *("torino_a/image_H_9.jpg normal", "torino_a/image_H_10.jpg normal"),
        *("torino_b/image_AC_0.jpg adenocarcinoma", "tampa/colonca1.jpg adenocarcinoma 7"),
    ],
    "lung": ["tampa/lungscc1.jpg lung_squamous 9"],
    "blood": [
        *("pbc/SNE_1.jpg neutrophil", "bccd/BloodImage_00000.jpg neutrophil"),
        *("jtsc/001.jpg lymphocyte", "cellavision_blog/001.jpg eosinophil"),
    ],
    "tb": ["shenzhen/CHNCXR_0001_1.jpg tuberculosis", "montgomery/MCUCXR_0001_0.jpg normal"],
    "glaucoma": [
        *("acrima/Im001_ACRIMA.jpg normal", "acrima/Im002_g_ACRIMA.jpg glaucoma"),
        "origa/001.jpg glaucoma",
    ],
    "retina": [
        *("odir/0_left.jpg grade0 0", "odir/0_right.jpg grade3 0", "odir/1_left.jpg grade4 1"),
        *("idrid/training_IDRiD_001.jpg grade3", "idrid/testing_IDRiD_001.jpg grade0"),
    ],
    "findings": [
        *("odir/0_left.jpg normal 0", "odir/0_right.jpg diabetes|other 0"),
        *("odir/1_left.jpg diabetes 1", "odir/1_right.jpg cataract 1"),
    ],
    "bags": [
        f"ucsb/ytma10_010704_benign1_{row}{column}.jpg benign ytma10_010704_benign1"
        for row in range(3)
        for column in range(4)
    ],
    "idc": ["idc/8863_idx5_x1_y51_class1.jpg idc 8863"],
}


def call(*words):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "argv", ["downloads.py", *map(str, words)])
        downloads.main()


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    root = tmp_path_factory.mktemp("downloads")
    for name in (*TEXTS, *IMAGES, "CoNSeP/Train/Labels/train_1.mat"):
        (path := root / "unpacked" / name).parent.mkdir(parents=True, exist_ok=True)
        if name in TEXTS:
            path.write_text(TEXTS[name], encoding="utf-8")
        elif name in IMAGES:
            image = Image.new("RGB", SIZES.get(name.partition("/")[0], (300, 240)), "white")
            image.paste("black", (540, 200, 620, 280))
            image.save(path)
    numbers = np.zeros((300, 300))
    numbers[290, 10] = 1
    savemat(path, {"inst_map": 700 * numbers, "type_map": 6 * numbers})
    call(root, "--out", root / "data")
    return root / "data"


@pytest.mark.parametrize("name", EXPECTED)
def test_a_set_lists_its_reduced_images(made, name):
    rows = read_csv(made / name / "index.csv")
    assert [f"{r['path']} {r['label']} {r['patient']}".strip() for r in rows] == EXPECTED[name]
    for row in rows:
        assert row["path"].startswith(row["origin"] + "/")
        assert 200 <= max(Image.open(made / name / row["path"]).size) <= 256


def test_a_white_cell_at_the_edge_is_cut_out_whole(made):
    pixels = np.asarray(Image.open(made / "blood/bccd/BloodImage_00000.jpg").convert("L"))
    assert (pixels.shape, (pixels < 128).sum()) == ((256, 256), 80 * 80)


def test_a_field_of_nuclei_is_cut_into_patches_with_merged_classes(made):
    rows = read_csv(made / "nuclei/index.csv")
    assert [(row["patient"], row["origin"]) for row in rows] == [("train_1", "train")] * 4
    masks = [Image.open(made / "nuclei" / rows[2][key]) for key in ("instances", "classes")]
    assert [np.asarray(mask)[246, 10] for mask in masks] == [700, 4]


def test_a_set_that_is_there_or_not_downloaded_is_left_alone(made, tmp_path, capsys):
    (tmp_path / "ISIC_1.jpg").touch()
    (tmp_path / "HAM10000_metadata.csv").write_text(TEXTS["HAM10000_metadata"])
    call(tmp_path, "tb", "--out", made)
    call(tmp_path, "tb", "skin", "--out", tmp_path / "data")
    kept, missing, partial = capsys.readouterr().out.splitlines()
    assert kept.startswith("tb: kept")
    assert "CXR_png" in missing
    assert "ISIC_3" in partial
    assert not (tmp_path / "data").exists()


def test_thinning_takes_each_class_at_even_steps(tmp_path):
    entries = [downloads.Entry("", tmp_path, "ab"[n > 8], str(n)) for n in range(11)]
    assert [entry.patient for entry in downloads.thinned(entries, 3)] == ["0", "3", "6", "9", "10"]
