"""Files from real scanners and programs."""

from collections import Counter

import numpy as np
import pydicom
import pytest

from tada.data import DataSettings, Scale, read_samples
from tada.data.loading import load_image
from tada.data.slides.annotations import read_annotations
from tada.runtime.errors import TadaError


@pytest.fixture
def read(real_data):
    def read(name, mpp=0.5):
        return read_samples(DataSettings(data=real_data / "formats" / name), scale=Scale(224, mpp))

    return read


def test_kather(read):
    samples = read("kather")
    assert list(Counter(sample.label for sample in samples).values()) == [2] * 8
    assert {load_image(sample).size for sample in samples} == {(150, 150)}


@pytest.mark.parametrize(("name", "patient"), [("RG1_J2KI.dcm", "9RG1"), ("RG3_J2KI.dcm", "11RG3")])
def test_radiographs_agree_with_pydicoms_window_inverted(read, name, patient):
    (sample,) = read(name)
    dataset = pydicom.dcmread(sample.path)
    windowed = pydicom.pixels.apply_windowing(dataset.pixel_array, dataset)
    expected = 255 - 255 * windowed / (2**dataset.BitsStored - 1)
    assert sample.patient == patient
    assert np.abs(np.asarray(load_image(sample))[..., 0] - expected).max() <= 1


def test_ome_tiff(read):
    (sample,) = read("cells.ome.tif")
    image = load_image(sample)
    red, _, blue = image.getpixel((40, 70))
    assert image.size == (93, 131)
    assert blue > red + 20  # the nucleus; this file stores each colour as a plane of its own


def test_aperio_slide(read):
    samples = read("CMU-1-Small-Region.svs")
    assert {sample.part.side for sample in samples} == {224}
    assert 40 < len(samples) < 80  # of 140; the tissue covers about a third of the slide
    assert all((np.asarray(load_image(sample))[..., 1] < 200).any() for sample in samples)


def test_dicom_slide(read):
    name = "multiframe_camelyon_challenge_image.dcm"
    assert "at 29 microns per pixel it is too coarse" in read(name)[0].problem
    samples = read(name, mpp=8)
    assert len(samples) > 5
    assert {load_image(sample).size for sample in samples} == {(62, 62)}


def test_qupath_export(read, real_data):
    regions = read_annotations(real_data / "formats/qupath05.geojson", (20_000, 20_000))
    assert [region.label for region in regions] == ["UT", "I", "I"]
    with pytest.raises(TadaError, match="holds annotations"):
        read("qupath05.geojson")
