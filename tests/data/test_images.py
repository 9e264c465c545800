import struct
import zlib

import numpy as np
import pydicom
import pytest
import tifffile
from PIL import Image
from pydicom.uid import SecondaryCaptureImageStorage

from tada.data import DataSettings, Sample, read_samples
from tada.data.images.loading import UnreadableImage, content_key, load_image

GREY = np.arange(0, 256, 4, dtype=np.uint8).reshape(4, 16)
RGB = np.stack([GREY, GREY[::-1], 255 - GREY], axis=-1)


def sample(path):
    return Sample(path.name, path, None, "p")


def loaded(path):
    image = load_image(sample(path))
    assert image.mode == "RGB"
    return np.asarray(image).astype(int)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("grey.png", GREY),
        ("16.png", GREY.astype(np.uint16) * 257),
        ("16.tif", GREY.astype(np.uint16) * 257),
        ("12-in-16.tif", GREY.astype(np.uint16) * 16),
        ("big-endian.tif", (GREY.astype(np.uint16) * 257).astype(">u2")),
        ("fractions.tif", GREY.astype(np.float32) / 255),
    ],
)
def test_grey_of_any_depth(tmp_path, name, values):
    Image.fromarray(values).save(tmp_path / name)
    assert np.abs(loaded(tmp_path / name) - GREY[..., None]).max() <= 1


def test_colour_in_any_mode(tmp_path):
    image = Image.fromarray(RGB)
    image.convert("RGBA").save(tmp_path / "alpha.png")
    image.quantize(256).save(tmp_path / "palette.png")
    image.convert("CMYK").save(tmp_path / "cmyk.tif")
    image.save(tmp_path / "misnamed.jpg", "PNG")
    image.save(tmp_path / "thumbnail.tif", save_all=True, append_images=[image.reduce(2)])
    tifffile.imwrite(tmp_path / "16.tif", RGB.astype(np.uint16) * 257)
    tifffile.imwrite(tmp_path / "tiled.tif", RGB, tile=(16, 16))
    for found in read_samples(DataSettings(data=tmp_path)):
        assert np.array_equal(load_image(found), RGB), found.name


def test_transparent_is_white(tmp_path):
    Image.new("RGBA", (2, 2), (0, 0, 0, 0)).save(tmp_path / "a.png")
    assert (loaded(tmp_path / "a.png") == 255).all()


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.jpg"])
def test_exif_rotation(tmp_path, name):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(GREY)).save(
        tmp_path / name, exif=exif, **{"quality": 100} if "j" in name else {}
    )
    assert np.abs(loaded(tmp_path / name) - GREY[..., None]).max() <= 2


def png_claiming(side):
    def chunk(data):
        return struct.pack(">I", len(data) - 4) + data + struct.pack(">I", zlib.crc32(data))

    header = chunk(b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 0, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT")


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.png", b"", "it is empty"),
        ("a.jpg", b"<html>", "damaged, or is no PNG"),
        ("a.png", png_claiming(10), "truncated"),
        ("a.png", png_claiming(8001), "8,001 x 8,001 pixels is over the limit of 64 megapixels"),
        ("a.png", png_claiming(100_000), "over the limit of 64 megapixels"),
        ("a.dcm", b"not DICOM at all", "not DICOM"),
    ],
)
def test_an_unreadable_image_says_why(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UnreadableImage, match=f"{name}: .*{cause}"):
        loaded(tmp_path / name)


def test_what_would_be_misread_is_refused(tmp_path):
    tifffile.imwrite(tmp_path / "stack.tif", np.stack([GREY] * 5))
    tifffile.imwrite(tmp_path / "dark.tif", RGB.astype(np.uint16) * 16)
    with pytest.raises(UnreadableImage, match="several planes"):
        loaded(tmp_path / "stack.tif")
    with pytest.raises(UnreadableImage, match="few of their 16 bits"):
        loaded(tmp_path / "dark.tif")


def test_the_key_follows_the_content(tmp_path):
    for name, values in (("a.png", GREY), ("b.png", GREY), ("c.png", RGB)):
        Image.fromarray(values).save(tmp_path / name)
    a, b, c = (content_key(sample(tmp_path / f"{name}.png")) for name in "abc")
    assert a == b != c
    with pytest.raises(UnreadableImage, match="no such file"):
        content_key(sample(tmp_path / "d.png"))


def write_dicom(path, values, interpretation="MONOCHROME2", **tags):
    dataset = pydicom.Dataset()
    dataset.SOPClassUID = SecondaryCaptureImageStorage
    dataset.set_pixel_data(values, interpretation, values.itemsize * 8)
    dataset.update(tags)
    dataset.save_as(path, enforce_file_format=True)
    return path


def test_dicom_rescale_window_and_polarity(tmp_path):
    stored = np.array([[0, 864, 1064, 1263, 4000]], np.uint16)
    tags = {"RescaleIntercept": -1024, "RescaleSlope": 1}
    tags |= {"WindowCenter": [40, -600], "WindowWidth": [400, 1500]}
    normal = write_dicom(tmp_path / "a.dcm", stored, **tags)
    inverted = write_dicom(tmp_path / "b.dcm", stored, "MONOCHROME1", **tags)
    assert loaded(normal)[0, :, 0].tolist() == [0, 0, 128, 255, 255]
    assert loaded(inverted)[0, :, 0].tolist() == [255, 255, 127, 0, 0]


def test_dicom_without_a_window_in_colour_and_with_frames(tmp_path):
    plain = write_dicom(tmp_path / "a.dcm", np.array([[-100, 0, 400]], np.int16), WindowWidth="")
    assert loaded(plain)[0, :, 0].tolist() == [0, 51, 255]
    assert np.array_equal(loaded(write_dicom(tmp_path / "b.dcm", RGB, "RGB")), RGB)
    with pytest.raises(UnreadableImage, match="holds 2 frames"):
        loaded(write_dicom(tmp_path / "c.dcm", np.stack([GREY, GREY])))


def test_dicom_is_found_without_an_extension_and_names_its_patient(tmp_path):
    write_dicom(tmp_path / "IM0001", GREY, PatientID="A-17")
    write_dicom(tmp_path / "1.2.840.5", GREY)
    write_dicom(tmp_path / "DICOMDIR", GREY)
    samples = read_samples(DataSettings(data=tmp_path))
    assert [(s.patient, s.patient_known) for s in samples] == [("1.2.840.5", False), ("A-17", True)]
    (tmp_path / "t.csv").write_text("path,patient\nIM0001,from the table\n")
    assert read_samples(DataSettings(data=tmp_path / "t.csv"))[0].patient == "from the table"
