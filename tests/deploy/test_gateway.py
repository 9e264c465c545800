"""Who gets how far at the port of a real coordinator, which is waiting for its quorum."""

import re
import shutil
import ssl
import subprocess
import sys
import time
from pathlib import Path

import grpc
import httpx
import pytest
import yaml
from conftest import TINY
from deploy.federation import BIN, Federation, client, free_port, server, wait_until
from deploy.proxy import connect_proxy
from grpc_health.v1 import health_pb2, health_pb2_grpc

from tada.data.synthetic import write_folder
from tada.federation.connection import RELEASE, RELEASE_HEADER, SiteConnection
from tada.federation.trust import Authority, Identity
from tada.federation.trust.identity import AUTHORITY, mutual_tls
from tada.runtime.errors import TadaError
from tada_client.checking.preflight import Grade, examine
from tada_client.site.folder import Site
from tada_client.transport.link import Link, Unreachable

SITES = ("north", "south", "east", "west", "centre", "island")


@pytest.fixture(scope="module")
def federation(tmp_path_factory):
    root = tmp_path_factory.mktemp("gateway")
    write_folder(root / "data", {"fat": 12, "tumour": 12}, size=32)
    with Federation(root, f"model={TINY['model']}", f"quorum={len(SITES)}") as federation:
        server("prepare", federation.folder, "--data", root / "data")
        for name in SITES:
            federation.add_site(name, root / "data")
        federation.health = free_port()
        federation.coordinator = federation.start_coordinator(
            "--health", f"127.0.0.1:{federation.health}"
        )
        federation.coordinator.wait_for("waiting for the sites")
        yield federation


def link(folder, **settings):
    return Link(folder, SiteConnection(**settings))


def copy_of(federation, tmp_path, name="north"):
    return Path(shutil.copytree(federation.root / name, tmp_path / name))


def findings(folder):
    """The worst finding of each topic."""
    order = [Grade.OK, Grade.WARNING, Grade.SKIPPED, Grade.FAILED]
    found = sorted(examine(Site(folder / "config.yaml")), key=lambda each: order.index(each[1]))
    return {topic: f"{grade} {text}" for topic, grade, text in found}


def test_the_coordinator_listens_on_its_port_and_for_probes_only(federation):
    ports = {("127.0.0.1", federation.port), ("127.0.0.1", federation.health)}
    assert federation.coordinator.listening() == ports


def test_the_health_service_answers_also_the_probe_of_the_compose_file(federation):
    with grpc.insecure_channel(f"127.0.0.1:{federation.health}") as channel:
        answer = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
    assert answer.status == health_pb2.HealthCheckResponse.SERVING
    compose = yaml.safe_load((Path(__file__).parents[2] / "deploy/compose.yaml").read_text())
    probe = compose["services"]["coordinator"]["healthcheck"]["test"][-1]
    subprocess.run(
        [sys.executable, "-c", probe.replace("8081", str(federation.health))], check=True
    )


def test_without_a_valid_site_certificate_there_is_no_answer_at_all(federation, tmp_path):
    authority, stranger = Authority.load(federation.folder), Authority.generate().new_site("north")
    north = Identity.load(federation.root / "north")
    expired = authority.certify_site("north", north.member.key, days=-1)
    Identity(stranger.key, stranger.member, authority.member).save(tmp_path / "stranger")
    Identity(north.key, expired, authority.member).save(tmp_path / "expired")
    url = f"https://127.0.0.1:{federation.port}/v1/fleet/activate-node"

    def ask(tls, url=url):
        with httpx.Client(verify=tls, trust_env=False) as http:
            return http.options(url, headers={RELEASE_HEADER: RELEASE})

    assert ask(mutual_tls(federation.root / "north", server=False)).status_code == 204
    for tls in [
        ssl.create_default_context(cafile=federation.folder / AUTHORITY),
        mutual_tls(tmp_path / "stranger", server=False),
        mutual_tls(tmp_path / "expired", server=False),
        mutual_tls(federation.folder, server=False),
    ]:
        with pytest.raises(httpx.TransportError):
            ask(tls)
    with pytest.raises(httpx.TransportError):
        ask(False, url.replace("https", "http"))


def test_an_enrolled_site_reaches_no_route_but_the_fleets(federation):
    from flwr.superlink.main import create_app

    from tada_server.transport.superlink import FLEET_ROUTES

    stock = set(create_app().openapi()["paths"])
    assert {"/v1/control/start-run", "/v1/fleet/get-fab", *FLEET_ROUTES} < stock
    http = link(federation.root / "north").http
    for path in {*stock, "/docs", "/v1/fleet/%2e%2e/control/start-run"} - set(FLEET_ROUTES):
        assert (http.post(path).status_code, http.get(path).status_code) == (404, 404), path


def test_a_certificate_admits_only_its_own_flower_key(federation):
    from deploy.fleet import fleet_client
    from flwr.proto.fleet_pb2 import ActivateNodeRequest

    from tada.federation.trust.keys import public_bytes

    south = Identity.load(federation.root / "south")
    request = ActivateNodeRequest(public_key=public_bytes(south.member.key), heartbeat_interval=30)
    north = link(federation.root / "north")
    with pytest.raises(TadaError, match="not the key of its certificate"):
        north.attempt(lambda: fleet_client(north, south).ActivateNode(request))
    with pytest.raises(httpx.HTTPStatusError, match="401"):
        fleet_client(north, north.identity).ActivateNode(request)


def test_an_unenrolled_site_is_refused(federation, tmp_path):
    folder = copy_of(federation, tmp_path)
    Authority.load(federation.folder).new_site("north").save(folder)
    output = federation.start(BIN / "tada-client", "--site", folder / "config.yaml").ends_with(1)
    assert "refuses this site: it is not enrolled" in output
    assert not (folder / "packages").exists()


def test_another_release_is_named_on_both_sides(federation, tmp_path):
    (tmp_path / "tada-9.9.dist-info").mkdir()
    (tmp_path / "tada-9.9.dist-info/METADATA").write_text("Name: tada\nVersion: 9.9\n")
    words = f"runs TADA 9.9, and the coordinator runs {RELEASE}"
    assert words in federation.start_site("north", PYTHONPATH=str(tmp_path)).ends_with(1)
    assert words in (federation.folder / "logs/coordinator.log").read_text()


def test_a_connected_site_opens_no_port_shows_in_status_and_can_be_revoked(federation):
    site = federation.start_site("island")
    wait_until(lambda: re.search(r"island .* online", server("status", federation.folder)))
    assert site.listening() == set()
    assert "in use by a run" in federation.start_site("island").ends_with(1)

    server("revoke", federation.folder, "island")
    assert "refuses this site: it was revoked" in site.ends_with(1)
    assert "it was revoked" in (federation.root / "island/logs/site.log").read_text()
    assert findings(federation.root / "island")["connection"].startswith("FAILED")


def test_a_second_coordinator_is_refused(federation, tmp_path):
    assert "in use by a run" in federation.start_coordinator().ends_with(1)
    twin = shutil.copytree(federation.folder, tmp_path / "twin")
    assert "Cannot listen on" in federation.start(BIN / "tada-server", "run", twin).ends_with(1)


def test_a_site_accepts_only_its_own_coordinator(federation, tmp_path):
    folder = copy_of(federation, tmp_path)
    with pytest.raises(TadaError, match=r"did not prove.*mismatch"):
        link(folder, host="localhost").probe()
    (folder / AUTHORITY).write_text(Authority.generate().member.pem)
    with pytest.raises(TadaError, match="did not prove"):
        link(folder).probe()


def test_a_proxy_is_used_with_its_credentials_and_they_are_never_shown(federation, monkeypatch):
    folder = federation.root / "north"
    with connect_proxy(federation.port) as (url, heads):
        url = url.replace("//", "//user:secret@")
        link(folder, proxy=url).probe()
        assert "Basic dXNlcjpzZWNyZXQ=" in heads[0]
        with pytest.raises(Unreachable, match=r"through the proxy.*403") as refusal:
            link(folder, proxy=url, port=free_port()).probe()
        assert "secret" not in str(refusal.value)

        monkeypatch.setenv("https_proxy", url)
        for exempt, tunnels in [("127.0.0.1", 2), ("elsewhere", 3)]:
            monkeypatch.setenv("no_proxy", exempt)
            link(folder).probe()
            assert len(heads) == tunnels


def test_check_passes_a_sound_site_without_joining(federation):
    output = client("check", "--site", federation.config("east"))
    for topic in ("data", "device", "disk", "certificate", "name lookup", "connection", "clock"):
        assert re.search(rf"(?m)^ok +{topic} ", output)
    assert "no patient id" in output
    assert "east has connected" not in federation.coordinator.output()


def test_check_lets_a_site_that_has_not_joined_work_alone(federation, tmp_path):
    client("init", tmp_path, "--name", "new", "--data", federation.root / "data")
    output = client("check", "--site", tmp_path / "config.yaml")
    assert re.search("warning +certificate .*tada-client join", output)
    assert "only adapt alone" in output


def test_check_names_every_fault_at_once(federation, tmp_path):
    folder = copy_of(federation, tmp_path)
    data = shutil.copytree(federation.root / "data", tmp_path / "data")
    broken = next((data / "fat").iterdir())
    broken.write_bytes(broken.read_bytes()[:100])
    settings = {"name": "north", "data": str(data), "device": "cuda:99", "cache": str(broken)}
    config = folder / "config.yaml"
    config.write_text(yaml.safe_dump(settings | {"connection": {"port": free_port()}}))
    (folder / "keys/identity.key").chmod(0o644)

    found = findings(folder)
    assert re.match(f"FAILED 1 of 24 images(?s:.*){broken.name}", found["data"])
    assert re.match("FAILED .*cuda", found["device"])
    assert found["disk"].startswith("FAILED Cannot write")
    assert found["certificate"].startswith("warning Other users can read")
    assert found["connection"].startswith("FAILED No answer")
    assert found["clock"].startswith("skipped")
    with pytest.raises(TadaError, match="Mend: data, device, disk, connection"):
        client("check", "--site", config)


@pytest.mark.parametrize(("days", "start"), [(10, "warning .*expires"), (-1, "FAILED .*expired")])
def test_check_sees_expiry(federation, tmp_path, days, start):
    folder, authority = copy_of(federation, tmp_path), Authority.load(federation.folder)
    old = Identity.load(folder)
    member = authority.certify_site(old.name, old.member.key, days)
    Identity(old.key, member, old.authority).save(folder)
    assert re.match(f"{start} on .*tada-server renew", findings(folder)["certificate"])


@pytest.mark.parametrize(("lead", "words"), [(60, "ahead of"), (-600, "behind")])
def test_check_sees_a_wrong_clock(federation, monkeypatch, lead, words):
    true_time = time.time
    monkeypatch.setattr(time, "time", lambda: true_time() + lead)
    assert re.match(rf"FAILED .* \d+ s {words}", findings(federation.root / "north")["clock"])
