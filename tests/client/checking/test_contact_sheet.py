"""The picture that ``check`` writes."""

import numpy as np
from PIL import Image
from sample_files import PINK, PURPLE, box, write_annotations, write_slide

from tada.data import read_samples
from tada.tasks.nuclei.overlay import colours
from tada_client.checking.preflight import examine
from tada_client.forgetting import forget
from tada_client.site.folder import Site

RED, BLUE = (200, 0, 0), (0, 0, 200)


def checked(folder):
    """What ``check`` says, and how many pixels of a colour its sheet has."""
    (folder / "config.yaml").write_text("name: north\ndata: .\n")
    said = "\n".join(text for *_, text in examine(Site(folder / "config.yaml")))
    sheet = np.asarray(Image.open(folder / "contact-sheet.png"), int)
    return said, lambda colour: (np.abs(sheet - colour).max(axis=2) <= 1).sum()


def test_each_class_is_shown_until_a_patient_is_forgotten(tmp_path):
    for label, colour, count in (("common", RED, 20), ("rare", BLUE, 1)):
        (tmp_path / label).mkdir()
        for number in range(count):
            Image.new("RGB", (30, 10 + number), colour).save(tmp_path / f"{label}/{number}.png")
    (tmp_path / "rare/broken.png").write_bytes(b"no image")
    said, area = checked(tmp_path)
    assert "contact-sheet.png" in said and "1 of 22 images cannot be read" in said
    assert area(RED) == 8 * area(BLUE) > 0
    assert (tmp_path / "contact-sheet.png").stat().st_mode & 0o077 == 0
    config = Site(tmp_path / "config.yaml").config
    assert len(read_samples(config)) == 22
    forget(tmp_path, config, "rare/0.png")
    assert not (tmp_path / "contact-sheet.png").exists()


def test_a_slide_is_shown_with_its_tissue_and_labels(tmp_path):
    patches = [(0, 0, 448, 448, PINK), (672, 0, 896, 448, PURPLE)]
    write_slide(tmp_path / "a.tif", (1792, 896), patches)
    write_slide(tmp_path / "coarse.tif", (1792, 896), patches, mpp=9)
    write_annotations(tmp_path / "a.geojson", ("tumour", [box(0, 0, 448, 448)]))
    said, area = checked(tmp_path)
    labelled = area(0.45 * np.array(PINK) + 0.55 * colours(1)[0])
    unlabelled = area(0.45 * np.array(PURPLE) + 0.55 * 110)
    assert 1.9 < labelled / unlabelled < 2.1 and "too coarse" in said


def test_nuclei_are_shown_outlined(tmp_path):
    Image.new("RGB", (600, 400), PINK).save(tmp_path / "a.png")
    write_annotations(tmp_path / "a.geojson", ("tumour", [box(500, 300, 510, 310)]))
    assert checked(tmp_path)[1](colours(1)[0]) == 36
