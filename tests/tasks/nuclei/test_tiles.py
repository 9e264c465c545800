"""Windows, slides and the files of found nuclei, with a model whose answer is known."""

import json
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from sample_files import GLASS, PINK, damage, write_slide
from scipy import ndimage

from tada import Segmenter, TadaError
from tada.data import DataSettings, Scale, read_samples
from tada.data.masks import drawn
from tada.data.masks.instances import Nuclei
from tada.data.masks.outlines import fill, trace
from tada.data.sample import Masks, Tile
from tada.data.slides.slide import open_slide
from tada.tasks.nuclei.fields import load_field
from tada.tasks.nuclei.metrics import Matches, match
from tada.tasks.nuclei.tiles import cores, segment_image
from tada.tasks.nuclei.views import PIECE, pieces

COLOURS = {"red": (90, 0, 0), "<blue> & é": (0, 0, 90)}
RED, BLUE = COLOURS.values()


def dark_spots(pixels: np.ndarray) -> Nuclei:
    instances, count = ndimage.label(pixels[..., 1] < 65)
    bluer = np.bincount(instances.ravel(), pixels[..., 2].ravel() - 1.0 * pixels[..., 0].ravel())
    labels = [list(COLOURS)[int(value > 0)] for value in bluer[1:]]
    return Nuclei.of(instances, labels, None, np.full(count, 0.75))


def model(mpp: float | None = 0.5) -> Segmenter:
    scale = SimpleNamespace(scale=Scale(256, mpp))
    return Segmenter(
        SimpleNamespace(classes=tuple(COLOURS), segment=dark_spots, preprocessing=scale)
    )


def spots(rng: np.random.Generator, shape: tuple[int, int], count: int, largest: int) -> np.ndarray:
    pixels, (y, x) = np.full((*shape, 3), PINK, np.uint8), np.ogrid[: shape[0], : shape[1]]
    for row, column in rng.uniform(0, shape, (count, 2)):
        height, width = rng.uniform(1, largest, 2)
        pixels[np.hypot((y - row) / height, (x - column) / width) < 1] = (RED, BLUE)[
            rng.integers(2)
        ]
    return pixels


def assert_same(one: Nuclei, other: Nuclei) -> None:
    rows, columns, iou = match(one, other)
    assert one.count == other.count == len(iou) > 0 and (iou == 1).all()
    assert [one.labels[row] for row in rows] == [other.labels[column] for column in columns]


@settings(derandomize=True, database=None, deadline=None, max_examples=25)
@given(st.integers(0, 99), st.integers(1, 260), st.integers(130, 260), st.integers(24, 48))
def test_windows_find_each_nucleus_once_as_the_whole_image_does(seed, short, long, core):
    shape = (short, long)[:: (-1) ** seed]
    pixels = spots(np.random.default_rng(seed), shape, 5 + short * long // 600, largest=7)
    assert_same(segment_image(dark_spots, pixels, core=core, margin=24), dark_spots(pixels))


@settings(derandomize=True, database=None, deadline=None, max_examples=25)
@given(st.integers(1, 1100), st.integers(1, 1100), st.integers(50, 800))
def test_cores_and_pieces_cover_each_pixel_once(height, width, core):
    covered = np.zeros((height, width), np.int32)
    for top, left in cores(height, width, core):
        covered[top : top + core, left : left + core] += 1
    for piece, _ in pieces(covered, Nuclei.of(0 * covered, ())):
        assert max(piece.shape) <= PIECE
        piece += 10
    assert (covered == 11).all()


def test_a_nucleus_longer_than_the_margin_stays_whole():
    pixels = np.full((200, 200, 3), PINK, np.uint8)
    pixels[90:95, 70:130] = pixels[20:85, 62:66] = RED
    assert_same(segment_image(dark_spots, pixels, core=64, margin=16), dark_spots(pixels))


@pytest.mark.parametrize("seed", range(5))
def test_windows_that_disagree_neither_double_nor_lose_a_nucleus(seed):
    rng = np.random.default_rng(seed)
    pixels = np.full((192, 192, 3), PINK, np.uint8)
    for y in range(16, 192, 16):
        for x in range(16, 192, 16):  # centred on the borders and corners of the cores, too
            pixels[y - 5 : y + 5, x - 5 : x + 5] = RED

    def shaky(window: np.ndarray) -> Nuclei:
        shift = (*rng.integers(-1, 2, 2), 0)
        return dark_spots(ndimage.shift(window, shift, order=0, mode="nearest"))

    found = segment_image(shaky, pixels, core=32, margin=24)
    assert Matches.between(dark_spots(pixels), found).scores()["mf1"] == 100


def test_outlines_are_exact_and_never_touch_themselves():
    rng = np.random.default_rng(0)
    for _ in range(200):
        mask = rng.random(rng.integers(1, 12, 2)) < rng.uniform(0.3, 0.9)
        polygons = trace(mask, 5, 7)
        assert len(polygons) == ndimage.label(mask)[1]
        filled = [fill(list(map(np.array, p)), 5, 7, *mask.shape[::-1]) for p in polygons]
        assert (sum(filled) == mask).all()
        for ring in (ring for polygon in polygons for ring in polygon):
            assert ring[0] == ring[-1] and len(set(map(tuple, ring))) == len(ring) - 1


def test_filling_agrees_with_matplotlib():
    from matplotlib.path import Path

    rng, (y, x) = np.random.default_rng(0), np.mgrid[3:23, 2:32] + 0.5
    for _ in range(50):
        ring = rng.uniform(-5, 40, (rng.integers(3, 9), 2))
        inside = Path(ring).contains_points(np.c_[x.ravel(), y.ravel()])
        assert (fill([ring], 2, 3, 30, 20).ravel() == inside).all()


def test_the_files_of_an_image_read_back_as_the_same_nuclei(tmp_path):
    pixels = spots(np.random.default_rng(0), (90, 1300), 60, largest=9)
    Image.fromarray(pixels).save(tmp_path / "a.png")
    names, findings = model().predict_data(tmp_path / "a.png", tmp_path / "out")
    expected = dark_spots(pixels)
    assert names == ["a.png"] and findings.confidence == 0.75
    assert findings.counts.tolist() == [[expected.labels.count(name) for name in COLOURS]]
    assert_same(model().predict(tmp_path / "a.png")[0], expected)

    (table := tmp_path / "back.csv").write_text(
        "path,instances,classes\na.png,out/a-instances.png,out/a-classes.png\na.png,out/a.geojson,"
    )
    numbers = json.loads((tmp_path / "out/class-numbers.json").read_bytes())["class_numbers"]
    for sample in read_samples(DataSettings(data=table, class_numbers=numbers), masks=True):
        assert_same(load_field(sample, Scale(256, None))[1], expected)
    changed = (np.asarray(Image.open(tmp_path / "out/a-overlay.png"))[:90] != pixels).any(axis=2)
    assert changed.any() and expected.instances[changed].all()


def test_an_image_of_another_scale_is_answered_on_its_own_pixels(tmp_path):
    pixels = np.full((40, 60, 3), PINK, np.uint8)
    pixels[10:20, 30:44] = RED
    Image.fromarray(pixels).save(tmp_path / "a.png")
    network, seen = model(), []
    network._model.segment = lambda window: seen.append(window.shape) or dark_spots(window)
    network.predict_data(tmp_path / "a.png", tmp_path / "out", image_mpp=1)
    mask = np.asarray(Image.open(tmp_path / "out/a-instances.png"))
    assert seen == [(80, 120, 3)] and (mask == dark_spots(pixels).instances).mean() > 0.998
    with pytest.raises(TadaError, match="does not know the scale"):
        model(None).predict_data(tmp_path / "a.png", image_mpp=1)


def test_more_nuclei_than_a_png_can_number(tmp_path, monkeypatch):
    from tada.tasks.nuclei import outputs

    monkeypatch.setattr(outputs, "one_by_one", lambda nuclei: ())
    nuclei = Nuclei.of(np.arange(70_000).reshape(200, 350), ["red"] * 70_000)
    files = outputs.Files.named(tmp_path, "a", tiff=False)
    files = outputs.write_image(files, Image.new("RGB", (350, 200)), nuclei, ["red"])
    assert (np.asarray(Image.open(files.instances)) == nuclei.instances).all()


def test_each_image_gets_files_of_its_own_and_users_files_are_safe(tmp_path):
    for name in ("in/x/a.png", "in/y/A.png", "mine/a.geojson"):
        (tmp_path / name).parent.mkdir(parents=True)
        Image.new("RGB", (9, 9), RED).save(tmp_path / name, "PNG")
    (tmp_path / "in/broken.png").write_bytes(b"no")
    Image.new("L", (9, 9)).save(tmp_path / "in/x/a-ids.png")
    for out in ("in/out", "in/out", "in/other"):  # The first one's pictures are in the folder.
        names, findings = model().predict_data(tmp_path / "in", tmp_path / out)
        assert names == ["broken.png", "x/a.png", "y/A.png"]
    assert findings.seen.tolist() == [False, True, True]
    assert len(list((tmp_path / "in/out").glob("*.geojson"))) == 2
    with pytest.raises(TadaError, match="not of an earlier prediction"):
        model().predict_data(tmp_path / "in", tmp_path / "mine")
    (tmp_path / "in/out/a.geojson").write_text('{"features": ["corrected in QuPath"]}')
    with pytest.raises(TadaError, match=r"a\.geojson has been edited"):
        model().predict_data(tmp_path / "in", tmp_path / "in/out")


@pytest.mark.parametrize(("step", "shape"), [(1, (8000, 7000)), (2, (2400, 1000))])
def test_a_slide_gives_each_nucleus_once_in_bounded_memory(tmp_path, step, shape):
    rows = (shape[0] - 1) // 768  # The nuclei lie around corners where four cores meet.
    corners = [(768, 768), (768, 1536), (768, 768 * rows)]
    centres = [(x + dx, y + dy) for x, y in corners for dx in (-40, 0, 40) for dy in (-40, 0, 40)]
    boxes = step * np.array([(x - 8, y - 6, x + 8, y + 6) for x, y in centres])
    tissue = [(*(step * np.array([x - 99, y - 99, x + 99, y + 99])), PINK) for x, y in corners]
    patches = tissue + [(*box, (RED, BLUE)[index % 2]) for index, box in enumerate(boxes)]
    path = write_slide(
        tmp_path / "s.tif", (shape[1] * step, shape[0] * step), patches, mpp=0.5 / step
    )

    import tada.tasks.nuclei.predicting  # noqa: F401 (so that its imports are not measured)

    tracemalloc.start()
    _, findings = model().predict_data(path, tmp_path / "out")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert findings.counts.tolist() == [[14, 13]] and peak < 60e6  # of up to 168 MB of pixels

    features = json.loads((tmp_path / "out/s.geojson").read_bytes())["features"]
    rings = [np.array(feature["geometry"]["coordinates"][0]) for feature in features]
    assert sorted([*r.min(0), *r.max(0)] for r in rings) == sorted(boxes.tolist())
    assert drawn.read(Masks(tmp_path / "out/s.geojson")).within(Tile(0, 0, 1000 * step)).count == 9
    classes = tifffile.imread(tmp_path / "out/s-classes.tif")
    assert classes.shape == shape and np.count_nonzero(classes) == 27 * 16 * 12
    assert [classes[y, x] for x, y in centres] == [1 + index % 2 for index in range(27)]
    with tifffile.TiffFile(tmp_path / "out/s-instances.tif") as file:
        numbers = np.concatenate([tile[tile > 0] for tile, _, _ in file.pages[0].segments()])
    assert np.bincount(numbers)[1:].tolist() == [16 * 12] * 27


def test_a_slides_pixels_are_the_same_in_every_window(real_data):
    slide = open_slide(real_data / "formats/CMU-1-Small-Region.svs")
    for step in (0.5, 1, 1.37):
        x, y = round(1000 / step), round(1200 / step)
        whole = slide.window(step, x, y, (200, 200))
        part = slide.window(step, x + 64, y + 32, (64, 90))
        assert whole.std() > 10 and abs(whole[32:122, 64:128].astype(int) - part).max() <= 1


def test_a_slide_of_glass_says_so(tmp_path):
    path = write_slide(tmp_path / "s.tif", (2048, 2048), [(0, 0, 1, 1, GLASS)])
    with pytest.raises(TadaError, match="no tissue"):
        model().predict_data(path)


def test_a_slide_whose_overview_is_damaged_says_so(tmp_path):
    path = write_slide(tmp_path / "s.tif", (8192, 8192), [(0, 0, 100, 100, PINK)])
    damage(path, level=1, tile=15)
    with pytest.raises(TadaError, match="a part of this slide is damaged"):
        model().predict_data(path, tmp_path / "out")
