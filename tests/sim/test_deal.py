import csv
from collections import Counter
from pathlib import Path

import h5py
import numpy as np
import pytest
from sample_files import write_pictures
from typer.testing import CliRunner

from tada.data import DataSettings, Sample, Scale, read_samples
from tada.data.taxonomy import Taxonomy
from tada.runtime.errors import TadaError
from tada_sim.cli import app
from tada_sim.deal import Deal, deal, site_entries
from tada_sim.scenario import load_scenario

PAPERS = Path(__file__).parents[2] / "configs" / "papers"


def rows(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def dealt(out, seed=0, anchors=(), **plan):
    samples = [
        Sample(f"{label}{n}", Path(f"/{label}{n}.png"), label, f"{label}{n // 2}")
        for label, count in {"a": 400, "b": 200, "c": 60}.items()
        for n in range(count)
    ]
    rng = np.random.default_rng(seed)
    entries = deal(samples, Deal(data=out, **plan), out, rng, anchors=anchors)
    return [rows(entry["data"]) for entry in entries]


def shown(site):
    return Counter(row["label"] for row in site if row["label"] and row["split"] == "train")


@pytest.mark.parametrize("seed", range(5))
def test_every_image_is_dealt_once_and_no_patient_is_divided(tmp_path, seed):
    sites = dealt(tmp_path, seed, sites=4, shots=3, concentration=0.5)
    everything = [row for site in sites for row in site]
    assert len({row["path"] for row in everything}) == len(everything) == 660
    homes = {(row["patient"], n, row["split"]) for n, site in enumerate(sites) for row in site}
    assert len(homes) == 330
    assert sum(row["split"] == "test" for row in everything) == 132
    assert all(shown(site).keys() == {"a", "b", "c"} for site in sites)
    assert all(max(shown(site).values()) == 3 for site in sites)
    assert max(map(len, sites)) > 1.3 * min(map(len, sites))
    assert all(row["path"][1] == row["label"] for row in rows(tmp_path / "truth.csv"))


def test_shares_new_classes_and_the_seed(tmp_path):
    (site,) = dealt(tmp_path, sites=1, share=0.01)
    assert shown(site) == {"a": 3, "b": 2, "c": 1}
    sites = dealt(tmp_path, sites=2, labelled="new", anchors=["a"])
    assert [shown(site) for site in sites] == [{"b": 10, "c": 10}] * 2
    assert [len(site) for site in sites] == [330, 330]
    assert dealt(tmp_path, 1) == dealt(tmp_path, 1) != dealt(tmp_path, 2)
    with pytest.raises(TadaError, match="too few patients"):
        dealt(tmp_path, sites=400)


def test_the_command_writes_a_scenario_and_overwrites_only_its_own(tmp_path):
    write_pictures(tmp_path / "set", *(f"{label}/{n}.png" for label in "xyz" for n in range(20)))
    arguments = [str(tmp_path / "set"), "--out", str(tmp_path / "out"), "--new", "Z", "--shots=2"]
    for _ in range(2):
        CliRunner().invoke(app, ["deal", *arguments], catch_exceptions=False)
    scenario = load_scenario(tmp_path / "out" / "scenario.yaml")
    source = read_samples(scenario.source)
    sites = [sample for site in scenario.sites for sample in read_samples(site)]
    assert Counter(sample.label for sample in source) == {"x": 5, "y": 5}
    assert len({sample.path for sample in source + sites}) == len(source + sites) == 60

    (tmp_path / "out" / "scenario.yaml").write_text("name: mine\n")
    with pytest.raises(TadaError, match="would be overwritten"):
        CliRunner().invoke(app, ["deal", *arguments], catch_exceptions=False)


@pytest.fixture(scope="module")
def datasets(tmp_path_factory):
    """The public sets' layouts, with a few generated images in each class."""
    root = tmp_path_factory.mktemp("checkout") / "datasets"
    for folder, classes in {
        "CRC-TP": "Tumor,Stroma,Muscle",
        "Kather_texture_2016_image_tiles_5000": "01_TUMOR,02_STROMA,03_COMPLEX",
        "NCT-CRC-HE-100K": "ADI,MUC,MUS",
        "lung_colon_image_set/lung_image_sets": "lung_aca,lung_n,lung_scc",
        "COVID-19_Radiography_Dataset": "Normal/images,COVID/images,Viral Pneumonia,Lung_Opacity",
        "OfficeHome/Art": "Pan,Pen,Soda,Speaker,Spoon,Table,Telephone,ToothBrush,"
        "Toys,Trash_Can,TV,Webcam",
        "OfficeHome/Real World": "Pan,Pen,TV",
    }.items():
        write_pictures(root / folder, *(f"{c}/{n}.png" for c in classes.split(",") for n in "123"))

    def table(name, header, images, *kinds):
        lines = [kind.format(n=f"{k}{n}") for k, kind in enumerate(kinds) for n in "123"]
        folder = (root / name).parent
        write_pictures(folder / images, *(f"i{k}{n}.jpg" for k in range(len(kinds)) for n in "123"))
        (root / name).write_text("\n".join([header, *lines]))

    table(
        "HAM10000/HAM10000_metadata.csv",
        "lesion_id,image_id,dx,localization",
        "HAM10000_images_part_1",
        *(f"L{{n}},i{{n}},{dx},{at}" for dx in ("nv", "mel") for at in ("face", "lower extremity")),
    )
    germs = "Viral/SARS", "Viral/COVID-19", "Bacterial/Streptococcus", "Fungal/Pneumocystis"
    table(
        "covid-chestxray-dataset/metadata.csv",
        "patientid,finding,modality,folder,filename",
        "images",
        *(
            f"{{n}},{f},X-ray,images,i{{n}}.jpg"
            for f in ("No Finding", "todo", *(f"Pneumonia/{germ}" for germ in germs))
        ),
    )
    header = "id_code,diagnosis"
    table(
        "DDR/DR_grading.csv", header, "DR_grading/DR_grading", *(f"i{{n}}.jpg,{g}" for g in "0123")
    )
    table("APTOS2019/train.csv", header, "train_images", *(f"i{{n}},{g}" for g in "013"))
    (root / "PCam").mkdir()
    for split in ("train", "test"):
        stem = root / "PCam" / f"camelyonpatch_level_2_split_{split}"
        with h5py.File(f"{stem}_x.h5", "w") as x, h5py.File(f"{stem}_y.h5", "w") as y:
            x["x"], y["y"] = np.full((4, 8, 8, 3), len(split), np.uint8), np.array([0, 1, 0, 1])
    (root.parent / "configs" / "papers").mkdir(parents=True)
    return root


CLASSES = {
    "tada-table2-kather": ("Stroma Tumor", "03_COMPLEX"),
    "tada-table3-ham10000": ("benign malignant", "mel nv"),
    "tada-table6-fundus": ("0 1 2", "3"),
    "tada-table6-officehome": ("Pan Pen", "TV"),
    "tada-table6-radiology": ("normal pneumonia", "covid-19 pneumocystis sars streptococcus"),
    "ucda-table1-lc25000": ("ADI MUC MUS", "lung_aca lung_n lung_scc"),
    "ucda-table1-nct": ("normal tumour", "ADI MUC MUS"),
    "ucda-table1-pcam": ("ADI MUC MUS", "normal tumour"),
}


@pytest.mark.parametrize("name", CLASSES)
def test_a_papers_scenario_reads_its_sets_as_downloaded(datasets, tmp_path, name):
    copy = datasets.parent / "configs" / "papers" / f"{name}.yaml"
    copy.write_bytes((PAPERS / copy.name).read_bytes())
    scenario = load_scenario(copy)
    source = sorted({sample.label for sample in read_samples(scenario.source)})
    taxonomy = Taxonomy(source=source, parts=scenario.taxonomy)
    (site,) = site_entries(scenario.deal, tmp_path, seed=0, taxonomy=taxonomy, scale=Scale(8, None))
    samples = read_samples(DataSettings(data=site["data"]), known=taxonomy.known)
    labelled = sorted({s.label for s in samples if s.label and s.split == "train"})
    assert (" ".join(source), " ".join(labelled)) == CLASSES[name]
    assert {sample.split for sample in samples} == {"train", "test"}
    assert all(sample.path.is_file() for sample in samples)
