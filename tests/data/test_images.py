import struct
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image
from sample_files import write_dicom

from tada.data import DataSettings, Sample, read_samples
from tada.data.bit_depth import recorded_levels
from tada.data.loading import content_key, load_image
from tada.data.sample import UnreadableImage
from tada.encoders import cache
from tada.runtime.files import digest_of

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


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_deep_image_is_turned_as_pillow_turns_others(tmp_path, orientation):
    for name, values in {"8.tif": GREY, "16.tif": GREY * np.uint16(257)}.items():
        tifffile.imwrite(tmp_path / name, values, extratags=[(274, "H", 1, orientation)])
    assert np.array_equal(loaded(tmp_path / "16.tif"), loaded(tmp_path / "8.tif"))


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


def test_a_stack_is_refused(tmp_path):
    tifffile.imwrite(tmp_path / "stack.tif", np.stack([GREY] * 5))
    tifffile.imwrite(tmp_path / "z.ome.tif", np.stack([GREY] * 3), metadata={"axes": "ZYX"})
    for path in tmp_path.iterdir():
        with pytest.raises(UnreadableImage, match="several planes"):
            loaded(path)


@pytest.mark.parametrize("factor", [16, 257])
def test_colour_of_any_depth_and_layout(tmp_path, factor):
    deep, planes = RGB.astype(np.uint16) * factor, np.moveaxis(RGB, 2, 0)
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(deep))
    opaque = np.dstack([deep, np.full(GREY.shape, 65535, np.uint16)])
    (tmp_path / "alpha.png").write_bytes(imagecodecs.png_encode(opaque))
    tifffile.imwrite(tmp_path / "lzw.tif", deep, compression="lzw")
    tifffile.imwrite(tmp_path / "turned.tif", np.rot90(deep), extratags=[(274, "H", 1, 6)])
    tifffile.imwrite(tmp_path / "planar.tif", np.moveaxis(deep, 2, 0), photometric="rgb")
    tifffile.imwrite(tmp_path / "double.tif", RGB / 255, photometric="rgb")
    tifffile.imwrite(tmp_path / "wavelets.tif", RGB, compression="jpeg2000")
    tifffile.imwrite(tmp_path / "fiji.tif", planes, imagej=True, metadata={"axes": "CYX"})
    named = {"axes": "CYX", "Channel": {"Name": ["Blue", "Green", "Red"]}}
    tifffile.imwrite(tmp_path / "bgr.ome.tif", planes[::-1], photometric=1, metadata=named)
    samples = read_samples(DataSettings(data=tmp_path))
    assert len(samples) == 9
    for found in samples:
        assert np.abs(np.asarray(load_image(found), int) - RGB).max() <= 1, found.name


def write_flat(folder, kind=np.uint16, **values):
    for name, value in values.items():
        tifffile.imwrite(folder / f"{name}.tif", np.full((32, 32), value, kind))


def greys(samples):
    return [load_image(sample).getpixel((5, 5))[0] for sample in samples]


def test_a_hot_pixel_does_not_darken_an_image(tmp_path):
    values = np.full((32, 32), 3000, np.uint16)
    values[0, 0] = 65535
    Image.fromarray(values).save(tmp_path / "a.png")
    assert loaded(tmp_path / "a.png")[5, 5, 0] == 187


def test_a_sites_images_get_one_rule_from_its_training_rows(tmp_path):
    write_flat(tmp_path, bright=3000, dark=800, other=40_000)
    (table := tmp_path / "t.csv").write_text("path,split\nbright.tif,\ndark.tif,\nother.tif,test")
    *training, test = read_samples(DataSettings(data=table), site=tmp_path / "site")
    assert greys(training) == [187, 50] and recorded_levels(tmp_path / "site") == (0, 4095)
    with pytest.raises(UnreadableImage, match=r"pixel_range: \[0, 65535\]"):
        load_image(test)
    stated = read_samples(DataSettings(data=table, pixel_range=(0, 65535)))
    assert greys(stated) == [12, 3, 156]
    assert content_key(stated[0]) != content_key(training[0])


def test_negative_values_and_a_window(tmp_path):
    write_flat(tmp_path, np.int16, air=-1000, bone=900, water=0)
    assert greys(read_samples(DataSettings(data=tmp_path))) == [3, 240, 128]
    assert greys(read_samples(DataSettings(data=tmp_path, pixel_range=(-160, 240)))) == [
        0,
        255,
        102,
    ]


def test_two_cameras_are_pointed_out(tmp_path, capsys):
    write_flat(tmp_path, old=3000, new=40_000)
    read_samples(DataSettings(data=tmp_path))
    assert "nearly black, such as" in capsys.readouterr().err


def test_a_large_jpeg_is_decoded_at_the_size_that_is_needed(tmp_path):
    Image.fromarray(RGB).resize((2000, 1800), Image.Resampling.BICUBIC).save(tmp_path / "a.jpg")
    whole, small = (load_image(sample(tmp_path / "a.jpg"), size) for size in (None, 224))
    assert (whole.size, small.size) == ((2000, 1800), (500, 450))
    assert np.abs(np.asarray(whole.reduce(4), int) - small).mean() < 1


@pytest.mark.parametrize(("resolutions", "size"), [(6, (501, 450)), (1, (1001, 900))])
def test_a_large_jpeg_2000_is_decoded_at_a_level_that_it_has(tmp_path, resolutions, size):
    whole = Image.fromarray(RGB).resize((1001, 900), Image.Resampling.BILINEAR)
    whole.save(tmp_path / "a.jp2", num_resolutions=resolutions, irreversible=True)
    small, step = load_image(sample(tmp_path / "a.jp2"), 224), 900 // size[1]
    assert small.size == size and len(content_key(sample(tmp_path / "a.jp2"))) > 64
    assert np.abs(np.asarray(whole, int)[::step, ::step] - small).mean() < 1


def test_features_of_another_reading_are_not_reused_but_are_forgotten(tmp_path):
    """Release 0.2 cached every file's features under the digest of its bytes."""
    write_flat(tmp_path, deep=3000)
    Image.new("RGB", (1000, 1000)).save(tmp_path / "large.jpg")
    Image.new("RGB", (100, 100)).save(tmp_path / "small.jpg")
    write_dicom(tmp_path / "x.dcm", GREY)
    samples = read_samples(DataSettings(data=tmp_path))
    store = cache.FeatureCache.open(tmp_path / "cache", "0" * 32)
    store.add([(digest_of(s.path), 0) for s in samples], np.zeros((4, 2), np.float32))
    assert [s.name for s in samples if (content_key(s), 0) in store] == ["small.jpg"]
    assert cache.forget(tmp_path / "cache", map(content_key, samples)) == 4


def test_the_key_follows_the_content(tmp_path):
    for name, values in (("a.png", GREY), ("b.png", GREY), ("c.png", RGB)):
        Image.fromarray(values).save(tmp_path / name)
    a, b, c = (content_key(sample(tmp_path / f"{name}.png")) for name in "abc")
    assert a == b != c
    with pytest.raises(UnreadableImage, match="no such file"):
        content_key(sample(tmp_path / "d.png"))
