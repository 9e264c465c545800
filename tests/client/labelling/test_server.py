"""The labelling page's server over real sockets, and the files that it keeps."""

import json
from http.client import HTTPConnection

import pytest
from sitting import Tiles

from tada.data.forgotten import forget_patient
from tada.data.tables.edits import read_labels, write_labels
from tada.runtime.errors import TadaError
from tada_client.labelling.requests import Change, Show
from tada_client.labelling.server import LARGEST_REQUEST, LabelServer


@pytest.fixture(scope="module")
def tiles(tmp_path_factory):
    return Tiles(tmp_path_factory.mktemp("tiles"))


@pytest.fixture
def server(tiles, tmp_path):
    with tiles.serving(tmp_path) as server:
        yield server


def request(server, method, path, body=None, headers=None):
    connection = HTTPConnection(*server.server_address)
    connection.request(method, path, body, headers or {})
    response = connection.getresponse()
    return response.status, response.read().decode(errors="replace")


def post(server, **action):
    return request(server, "POST", f"/{server.token}/state", json.dumps(action))


def labelling(label, *images):
    return {"changes": [{"image": image, "label": label} for image in images]}


def test_nothing_is_served_without_the_token_or_to_another_host_name(server, tmp_path):
    assert server.server_address[0] == "127.0.0.1"
    assert request(server, "GET", f"/{server.token}/image/0")[0] == 200
    for path in ("/", "/state", "/full/0", f"/{server.token[:-1]}/image/0"):
        assert request(server, "GET", path)[0] == 403
    assert request(server, "POST", "/wrong/state", json.dumps(labelling("fat", 0)))[0] == 403
    assert request(server, "GET", f"/{server.token}/", headers={"Host": "example.test"})[0] == 403
    assert read_labels(tmp_path) == {}


def test_a_bad_request_is_refused_with_its_cause(server, tmp_path):
    forget_patient(tmp_path, "P01")
    for action, cause in [
        (labelling("fat", 0, -1), "no image -1"),
        (labelling("fat", 0, 2), "forgotten"),
        (labelling("fat", 0) | {"show": {"images": [48]}}, "no image 48"),
        (labelling(" ", 0), "means no label"),
        (labelling("x" * 999, 0), "at most"),
        ({"do": "dance"}, "not a request"),
        ({"tab": "a/b"}, "not a request"),
    ]:
        status, body = post(server, **action)
        assert status == 400 and cause in body
    headers = {"Content-Length": str(LARGEST_REQUEST + 1)}
    assert request(server, "POST", f"/{server.token}/state", headers=headers)[0] == 400
    assert read_labels(tmp_path) == {}


def test_a_group_is_saved_whole_or_not_at_all_and_other_edits_survive(server, tmp_path):
    assert post(server, **labelling("FAT ", 0))[0] == 200
    assert "another tab" in post(server, **labelling("stroma", 2, 0))[1]
    write_labels(tmp_path, read_labels(tmp_path) | {"elsewhere.png": "tumour"})
    post(server, **labelling("stroma", 1))
    assert sorted(read_labels(tmp_path).values()) == ["fat", "stroma", "tumour"]


def test_every_image_is_suggested_once(tiles, tmp_path):
    session, seen = tiles.session(tmp_path), []
    while images := session.view(Show())["images"]:
        seen.append(image := images[0]["id"])
        session.skip([image]) if len(seen) % 3 else session.change(
            [Change(image=image, label="fat")]
        )
    assert sorted(seen) == list(range(48))


@pytest.mark.parametrize("queue", ["suggested", "review"])
def test_two_sittings_share_a_queue_to_its_last_image(tiles, tmp_path, queue):
    sittings = {tab: tiles.session(tmp_path) for tab in "12"}

    def shown(tab):
        return [image["id"] for image in sittings[tab].view(Show(queue=queue), tab)["images"]]

    for _ in range(5):
        images = {tab: shown(tab) for tab in sittings}
        for tab, (image,) in images.items():
            sittings[tab].change([Change(image=image, label="fat")])
    assert len(read_labels(tmp_path)) == 10
    last = shown("1")
    write_labels(tmp_path, {name: "fat" for i, name in enumerate(tiles.truth) if [i] != last})
    assert shown("2") == last


def test_a_label_of_the_table_is_corrected_beside_it(tiles, tmp_path):
    with tiles.changing("table.csv") as table:
        table.write_text(table.read_text().replace(",,", ",fat,"))
        session = tiles.session(tmp_path)
        session.change([Change(image=0, was="fat", label="tumour")])
        assert tiles.read(tmp_path)[0].label == "tumour"
        with pytest.raises(TadaError, match="your own table"):
            session.change([Change(image=0, was="tumour")])
        session.change([Change(image=0, was="tumour", label="fat")])
    assert (read_labels(tmp_path), session.saved) == ({}, 0)


def test_undoing_the_correction_of_a_slip_does_not_make_it_a_class(tiles, tmp_path):
    write_labels(tmp_path, {next(iter(tiles.truth)): "tumor"})
    session = tiles.session(tmp_path)
    session.change([Change(image=0, was="tumor", label="tumour")])
    session.change([Change(image=0, was="tumour", label="tumor")], unknown="restore")
    assert session.view(Show())["slips"] == [("tumor", "tumour")]


def test_labels_as_release_0_2_wrote_them_open_whole(tiles, tmp_path):
    """That page confirmed "tumor" as a class of its own, and kept no record of it."""
    labels = dict(zip(tiles.truth, ["tumor"] * 3 + ["'=x", "pending", "fat"], strict=False))
    text = "path,label\r\n" + "".join(f"{name},{label}\r\n" for name, label in labels.items())
    (tmp_path / "labels.csv").write_bytes(text.encode())
    expected = [label.lstrip("'") for label in labels.values()]
    assert [sample.label for sample in tiles.read(tmp_path)[:6]] == expected
    view = tiles.session(tmp_path).view(Show(queue="labelled"))
    assert [image["label"] for image in reversed(view["found"]["images"])] == expected
    assert [sample.label for sample in tiles.read(tmp_path)[:6]] == expected
    assert (tmp_path / "labels.csv").read_bytes() == text.encode()


def test_a_busy_port_is_named(server):
    with pytest.raises(TadaError, match=f"--port {server.server_port}"):
        LabelServer(server.session, server.server_port)
