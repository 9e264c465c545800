"""The labelling page, over real sockets and in a real browser."""

import json
from http.client import HTTPConnection
from threading import Thread

import numpy as np
import pytest
from browser import chromium, press, settle, type_class, visit
from playwright.sync_api import expect

from tada.data import DataSettings, read_samples, synthetic
from tada.data.images.loading import load_image
from tada.data.tables.edits import read_labels, write_labels
from tada.runtime.errors import TadaError
from tada.scores.predictions import Predictions
from tada_client.labelling.server import LARGEST_REQUEST, LabelServer
from tada_client.labelling.session import Session


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def tiles(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiles")
    truth = synthetic.write_folder(folder, dict.fromkeys(synthetic.CLASSES, 12), labelled=0)
    return folder, {path.relative_to(folder).as_posix(): label for path, label in truth.items()}


@pytest.fixture
def server(tiles, tmp_path):
    """A sitting whose features are mean colours, and whose model has never seen the new class."""
    folder, truth = tiles
    samples = read_samples(DataSettings(data=folder))
    colours = np.array([np.mean(load_image(sample), axis=(0, 1)) for sample in samples])
    new = np.array([truth[sample.name] == synthetic.NEW_CLASS for sample in samples])
    unsure = np.full((len(samples), 3), 1 / 3)
    predictions = Predictions(synthetic.SOURCE_CLASSES, unsure, new * 1.0, new, new)
    session = Session(tmp_path, "north", samples, colours - colours.mean(axis=0), predictions)
    with LabelServer(session) as server:
        Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.fixture
def page(browser, server):
    with visit(browser, server.url) as page:
        settle(page)
        yield page


def request(server, method, path, body=None, headers=None):
    connection = HTTPConnection(*server.server_address)
    connection.request(method, path, body, headers or {})
    response = connection.getresponse()
    return response.status, response.read().decode(errors="replace")


def post(server, **action):
    return request(server, "POST", f"/{server.token}/state", json.dumps(action))


def test_keys_label_skip_and_undo_and_each_is_saved_at_once(page, tmp_path):
    first = page.inner_text("#caption")
    assert page.locator("#stage img").evaluate("image => image.naturalWidth") == 64
    press(page, "2")
    assert read_labels(tmp_path) == {first: "stroma"}
    second = page.inner_text("#caption")
    press(page, "s")
    assert page.inner_text("#caption") not in (first, second)
    press(page, "u")
    assert page.inner_text("#caption") == second
    page.reload()
    press(page, "Control+z")
    assert page.inner_text("#caption") == first
    assert read_labels(tmp_path) == {}


def test_a_new_class_stays_text_and_gets_the_next_key(page, tiles, tmp_path):
    name = '=1+<img src=x onerror="fail()">'
    type_class(page, name)
    press(page, "4")
    assert list(read_labels(tmp_path).values()) == [name, name]
    assert name in page.locator("#classes button").nth(3).inner_text()
    assert "'=1+" in (tmp_path / "labels.csv").read_text()
    labels = [s.label for s in read_samples(DataSettings(data=tiles[0]), site=tmp_path)]
    assert labels.count(name) == 2


@pytest.mark.parametrize(("button", "saved"), [("#use-meant", "tumour"), ("#use-new", "tumor")])
def test_a_near_miss_is_asked_about(page, tmp_path, button, saved):
    type_class(page, "tumor")
    expect(page.locator("#near-miss")).to_contain_text('Did you mean "tumour"?')
    assert read_labels(tmp_path) == {}
    page.click(button)
    settle(page)
    assert list(read_labels(tmp_path).values()) == [saved]


def test_a_group_that_fits_no_class_is_labelled_at_once_but_for_those_left_out(
    page, tiles, tmp_path
):
    press(page, "g")
    shown = page.locator("#stage img").evaluate_all("images => images.map(image => image.alt)")
    assert [tiles[1][name] for name in shown] == [synthetic.NEW_CLASS] * 12
    page.locator("#stage button").first.click()
    type_class(page, "mucus")
    settle(page)
    assert read_labels(tmp_path) == dict.fromkeys(shown[1:], "mucus")
    press(page, "u")
    assert read_labels(tmp_path) == {}


def test_the_page_says_when_a_label_was_not_saved(page, server, tmp_path):
    (tmp_path / "labels.csv").write_bytes(b"\0\1\2")
    shown = page.inner_text("#caption")
    press(page, "1")
    expect(page.locator("#problem")).to_contain_text("labels.csv")
    assert (tmp_path / "labels.csv").read_bytes() == b"\0\1\2"
    server.shutdown()
    server.server_close()
    press(page, "1")
    expect(page.locator("#problem")).to_contain_text("Not saved")
    assert page.inner_text("#caption") == shown


def test_nothing_is_served_without_the_token_or_to_another_host_name(server, tmp_path):
    assert server.server_address[0] == "127.0.0.1"
    assert request(server, "GET", f"/{server.token}/image/0")[0] == 200
    for path in ("/", "/state", "/image/0", f"/{server.token[:-1]}/image/0"):
        assert request(server, "GET", path)[0] == 403
    action = json.dumps({"do": "label", "images": [0], "label": "fat"})
    assert request(server, "POST", "/wrong/state", action)[0] == 403
    assert request(server, "GET", f"/{server.token}/", headers={"Host": "example.test"})[0] == 403
    assert read_labels(tmp_path) == {}


@pytest.mark.parametrize(
    ("action", "cause"),
    [
        ({"do": "label", "images": [], "label": "fat"}, "No image is selected"),
        ({"do": "label", "images": [0, -1], "label": "fat"}, "no image -1"),
        ({"do": "label", "images": [0], "label": " "}, "means no label"),
        ({"do": "label", "images": [0], "label": "x" * 999}, "at most"),
        ({"do": "undo"}, "nothing to undo"),
        ({"do": "dance"}, "not a request"),
    ],
)
def test_a_bad_request_is_refused_with_its_cause(server, tmp_path, action, cause):
    status, body = post(server, **action)
    assert status == 400
    assert cause in body
    assert read_labels(tmp_path) == {}


def test_an_oversized_request_is_refused_unread(server):
    headers = {"Content-Length": str(LARGEST_REQUEST + 1)}
    assert request(server, "POST", f"/{server.token}/state", headers=headers)[0] == 400


def test_a_second_tab_cannot_answer_an_image_again_and_other_edits_survive(server, tmp_path):
    assert post(server, do="label", images=[0], label="FAT ")[0] == 200
    assert "another tab" in post(server, do="label", images=[0], label="stroma")[1]
    write_labels(tmp_path, read_labels(tmp_path) | {"elsewhere.png": "tumour"})
    post(server, do="label", images=[1], label="stroma")
    assert sorted(read_labels(tmp_path).values()) == ["fat", "stroma", "tumour"]


def test_every_image_is_suggested_once(server):
    session, seen = server.session, []
    while suggested := session.view()["suggested"]:
        seen.append(suggested[0]["id"])
        session.skip(seen[-1:]) if len(seen) % 3 else session.label(seen[-1:], "fat")
    assert sorted(seen) == list(range(48))


def test_a_busy_port_is_named(server):
    with pytest.raises(TadaError, match=f"--port {server.server_port}"):
        LabelServer(server.session, server.server_port)
