"""From stored to displayed values, with the right values worked out from PS3.3 by its formulas."""

from pathlib import Path

import imagecodecs
import numpy as np
import pydicom
import pytest
from PIL import Image
from pydicom import Dataset, uid
from sample_files import write_dicom

from tada.data import DataSettings, Sample, read_samples
from tada.data.loading import load_image
from tada.data.sample import UnreadableImage

GREY = np.arange(256, dtype=np.uint8).reshape(16, 16)
RGB = np.stack([GREY, GREY[::-1], 255 - GREY], axis=-1)
DEEP = GREY.astype(np.uint16) * 16
PYDICOM_FILES = Path(pydicom.__file__).parent / "data/test_files"


def loaded(path, size=None):
    return np.asarray(load_image(Sample(path.name, path, None, "p"), size)).astype(int)


@pytest.fixture
def shown(tmp_path):
    def shown(values, *interpretation, **tags):
        return loaded(
            write_dicom(tmp_path / "a.dcm", np.atleast_2d(values), *interpretation, **tags)
        )

    return shown


def item(**tags):
    dataset = Dataset()
    dataset.update(tags)
    return [dataset]


def table(descriptor, data):
    (dataset,) = item()
    dataset.add_new("LUTDescriptor", "US", descriptor)
    dataset.add_new("LUTData", "OW" if isinstance(data, bytes) else "US", data)
    return [dataset]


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


@pytest.mark.parametrize(
    ("syntax", "values", "encode", "options", "error"),
    [
        (uid.JPEGLosslessSV1, DEEP, "jpeg8", {"lossless": True, "bitspersample": 16}, 0),
        (uid.JPEGLossless, DEEP, "jpeg8", {"lossless": True, "predictor": 6}, 0),
        (
            uid.JPEGLosslessSV1,
            DEEP.view("i2") - 2000,
            "jpeg8",
            {"lossless": 1, "bitspersample": 16},
            0,
        ),
        (uid.JPEGLosslessSV1, RGB, "jpeg8", {"lossless": True}, 0),
        (uid.JPEGExtended12Bit, DEEP, "jpeg8", {"level": 100, "bitspersample": 12}, 1),
        (uid.JPEGLSLossless, DEEP, "jpegls", {}, 0),
        (uid.JPEGLSLossless, DEEP.view("i2") - 2000, "jpegls", {}, 0),
        (uid.JPEGLSLossless, RGB, "jpegls", {}, 0),
        (uid.HTJ2KLossless, DEEP, "htj2k", {"reversible": True}, 0),
    ],
)
def test_compressed_equals_plain(shown, syntax, values, encode, options, error):
    colours = "RGB" if values.ndim == 3 else "MONOCHROME2"
    frame = getattr(imagecodecs, f"{encode}_encode")(values.view(f"u{values.itemsize}"), **options)
    found = shown(values, colours, syntax=syntax, frame=frame)
    assert np.abs(found - shown(values, colours)).max() <= error
    with pytest.raises(UnreadableImage, match="cannot be decoded"):
        shown(values, colours, syntax=syntax, frame=frame[: len(frame) * 3 // 4])


def test_a_damaged_frame_is_read_or_refused_and_never_ends_the_process(shown):
    frame, refused = imagecodecs.jpeg8_encode(DEEP, lossless=True), 0
    for place in range(2, 70):
        try:
            shown(
                DEEP, syntax=uid.JPEGLosslessSV1, frame=frame[:place] + b"\7" + frame[place + 1 :]
            )
        except UnreadableImage:
            refused += 1
    assert refused > 10


@pytest.mark.parametrize("implicit", [True, False])
def test_a_file_without_meta_or_extension(tmp_path, implicit):
    dataset = pydicom.dcmread(write_dicom(path := tmp_path / "IM1", GREY, PatientID="A-17"))
    Dataset(dataset).save_as(path, implicit_vr=implicit, little_endian=True)
    assert b"DICM" not in path.read_bytes()
    (sample,) = read_samples(DataSettings(data=tmp_path))
    assert sample.patient == "A-17" and (loaded(path) == GREY[..., None]).all()


@pytest.mark.parametrize(("polarity", "bands"), [("2", [0, 128, 255]), ("1", [255, 127, 0])])
def test_padding_is_black_and_sets_no_range(tmp_path, polarity, bands):
    values = np.array([[-3000, -2500, 0, 500, 1000]], np.int16)
    dataset = pydicom.dcmread(
        write_dicom(path := tmp_path / "a.dcm", values, f"MONOCHROME{polarity}")
    )
    dataset.add_new("PixelPaddingValue", "US", 2**16 - 3000)
    dataset.add_new("PixelPaddingRangeLimit", "SS", -2000)
    dataset.save_as(path)
    assert loaded(path)[0, :, 0].tolist() == [0, 0, *bands]


RAMP = np.arange(4096) // 16


@pytest.mark.parametrize(
    ("bits", "data"),
    [
        (8, RAMP.tolist()),
        (8, RAMP.astype("u1").tobytes()),
        (8, RAMP.astype("<u2").tobytes()),
        (16, (RAMP * 257).astype("<u2").tobytes()),
    ],
    ids=["numbers", "packed", "words", "16 bits"],
)
def test_a_long_voi_table(shown, bits, data):
    assert (shown(DEEP, VOILUTSequence=table([4096, 0, bits], data))[..., 0] == GREY).all()


def test_tables_that_start_below_zero_or_have_65536_entries(shown):
    voi = table([4, 2**16 - 2, 8], [0, 10, 20, 30])
    found = shown(np.uint16([0, 1023, 1024, 2000]), RescaleIntercept=-1024, VOILUTSequence=voi)
    assert found[0, :, 0].tolist() == [0, 10, 20, 30]
    falling = table([0, 0, 16], np.arange(2**16, dtype="<u2")[::-1].tobytes())
    found = shown(np.uint16([0, 100, 400]), ModalityLUTSequence=falling)
    assert found[0, :, 0].tolist() == [255, 191, 0]


def test_an_enhanced_object_has_its_rescale_and_window_in_functional_groups(shown):
    rescale = item(RescaleIntercept=-1024, RescaleSlope=1)
    found = shown(
        np.uint16([0, 864, 1064, 1263, 4000]),
        SharedFunctionalGroupsSequence=item(PixelValueTransformationSequence=rescale),
        PerFrameFunctionalGroupsSequence=item(
            FrameVOILUTSequence=item(WindowCenter=40, WindowWidth=400)
        ),
    )
    assert found[0, :, 0].tolist() == [0, 0, 128, 255, 255]


@pytest.mark.parametrize(
    ("polarity", "tags", "expected"),
    [
        ("2", {"PresentationLUTShape": "INVERSE"}, [255, 191, 0]),
        ("1", {"PresentationLUTShape": "INVERSE"}, [255, 191, 0]),
        ("2", {"PresentationLUTSequence": table([2, 0, 8], [9, 99])}, [9, 9, 99]),
        ("2", {"WindowCenter": 64.5, "WindowWidth": 1}, [0, 0, 255]),
        (
            "2",
            {"WindowCenter": 64, "WindowWidth": 256, "VOILUTFunction": "SIGMOID"},
            [69, 128, 243],
        ),
        ("2", {"BitsStored": 4, "HighBit": 7, "WindowCenter": 8, "WindowWidth": 16}, [0, 68, 255]),
    ],
)
def test_further_steps_of_the_display(shown, polarity, tags, expected):
    assert (
        shown(np.uint8([0, 64, 255]), f"MONOCHROME{polarity}", **tags)[0, :, 0].tolist() == expected
    )


@pytest.mark.parametrize(
    ("syntax", "bits", "entries"),
    [
        (uid.ExplicitVRLittleEndian, 16, (RGB * np.uint16(257)).astype("<u2")),
        (uid.ExplicitVRBigEndian, 16, (RGB * np.uint16(256) + 128).astype(">u2")),
        (uid.ExplicitVRLittleEndian, 8, RGB),
        (uid.ExplicitVRLittleEndian, 8, RGB.astype("<u2")),
        (uid.ImplicitVRLittleEndian, 16, RGB.astype("<u2")),
    ],
)
def test_palettes(shown, syntax, bits, entries):
    tags = {}
    for index, colour in enumerate(("Red", "Green", "Blue")):
        tags[f"{colour}PaletteColorLookupTableDescriptor"] = [256, 0, bits]
        tags[f"{colour}PaletteColorLookupTableData"] = entries[..., index].tobytes()
    assert (shown(GREY, "PALETTE COLOR", syntax=syntax, **tags) == RGB).all()


def test_a_supplemental_palette_colours_the_highest_values(shown):
    tags = {"PixelPresentation": "COLOR", "WindowCenter": 128, "WindowWidth": 256}
    for colour, value in {"Red": 65535, "Green": 0, "Blue": 0}.items():
        tags[f"{colour}PaletteColorLookupTableDescriptor"] = [1, 200, 16]
        tags[f"{colour}PaletteColorLookupTableData"] = np.uint16(value).tobytes()
    assert shown(np.uint8([50, 200]), **tags)[0].tolist() == [[50, 50, 50], [255, 0, 0]]


@pytest.mark.parametrize("kind", ["plain", "JPEG 2000", "JPEG 2000, padded", "JPEG", "YBR_RCT"])
def test_a_large_image_is_decoded_at_the_size_that_is_needed(tmp_path, monkeypatch, kind):
    values = np.array(Image.fromarray(RGB).resize((1001, 900), Image.Resampling.BILINEAR))
    if kind == "JPEG":
        packing = {"syntax": uid.JPEGBaseline8Bit, "frame": imagecodecs.jpeg8_encode(values)}
        path = write_dicom(
            tmp_path / "a.dcm", values, "RGB", PhotometricInterpretation="YBR_FULL_422", **packing
        )
    elif kind == "YBR_RCT":
        frame = imagecodecs.jpeg2k_encode(values, codecformat="j2k", mct=True)
        packing = {"syntax": uid.JPEG2000Lossless, "frame": frame}
        path = write_dicom(
            tmp_path / "a.dcm", values, "RGB", PhotometricInterpretation=kind, **packing
        )
    else:
        values, tags = values[..., 0] * np.uint16(16), {"WindowCenter": 2000, "WindowWidth": 3000}
        if "padded" in kind:
            values[:200], tags["PixelPaddingValue"] = 0, 0
        if "2000" in kind:
            frame = imagecodecs.jpeg2k_encode(values, codecformat="j2k", bitspersample=12)
            tags |= {"syntax": uid.JPEG2000Lossless, "frame": frame}
        path = write_dicom(tmp_path / "a.dcm", values, **tags)
    whole = loaded(path)
    if kind != "plain":
        monkeypatch.delattr("tada.data.images.dicom._stored")
    small = loaded(path, 224)
    assert small.shape == (450, 501, 3) and np.abs(small - whole[::2, ::2]).mean() < 1


def test_pydicoms_own_files_are_read_or_name_their_fault():
    images, faults = {}, {}
    for path in PYDICOM_FILES.glob("*.dcm"):
        try:
            images[path.stem] = loaded(path)
        except UnreadableImage as error:
            faults[path.stem] = error.cause
    named = ("frames", "no pixel data", "holds no image", "header lacks")
    damaged = {name for name, cause in faults.items() if not any(word in cause for word in named)}
    assert damaged == {"MR_truncated", "JPEG2000-embedded-sequence-delimiter"}
    for name, image in images.items():
        if name.startswith("MR_small"):
            assert (image == images["MR_small"]).all(), name
        elif name.startswith(("SC_rgb", "SC_ybr")) and len(image) == 100:
            assert np.abs(image - images["SC_rgb_rle"]).mean() < 5, name
    assert np.abs(images["JPGExtended"] - images["JPEG-lossy"]).max() == 0
