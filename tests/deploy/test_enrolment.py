"""Requests, kits, fingerprints, revocation and renewal, through the commands."""

import json
import random
import re
import shutil
import stat

import pytest
from deploy.federation import Federation, client, server

from tada.data.synthetic import write_folder
from tada.federation.trust import Authority, Identity, Registry, Roster
from tada.federation.trust.enrolment import Kit, Request
from tada.federation.trust.signature import check_package, read_signature, sign_package
from tada.runtime.errors import TadaError
from tada.runtime.settings import load_settings
from tada_client.config import SiteConfig
from tada_server.config import CoordinatorConfig


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    write_folder(folder, {"fat": 2, "tumour": 2}, size=32)
    return folder


@pytest.fixture
def federation(tmp_path):
    return Federation(tmp_path)


def fingerprints(output):
    return dict(re.findall(r"(\w+) fingerprint: +([0-9A-F-]{29})", output))


def test_both_sides_show_the_same_fingerprints_and_no_key_travels(federation, data, tmp_path):
    site, kit = tmp_path / "Città della Salute", tmp_path / "site.kit"
    asked = client("init", site, "--name", site.name, "--data", data)
    enrolled = server("enroll", federation.folder, site / "request.json", "--out", kit)
    joined = client("join", kit, "--site", site / "config.yaml")

    assert set(fingerprints(joined)) == {"Site", "Federation"}
    assert fingerprints(enrolled) == fingerprints(joined)
    assert fingerprints(asked)["Site"] == fingerprints(joined)["Site"]
    assert "no patient id" in asked
    holders = [path for path in tmp_path.rglob("*.*") if b"PRIVATE KEY" in path.read_bytes()]
    assert sorted(path.name for path in holders) == ["authority.key", *["identity.key"] * 2]
    assert {stat.S_IMODE(path.stat().st_mode) for path in holders} == {0o600}
    assert str(data) not in (site / "request.json").read_text()


def test_the_commented_defaults_are_valid_settings(federation, data):
    federation.add_site("a", data)
    for model, path in [
        (SiteConfig, federation.config("a")),
        (CoordinatorConfig, federation.folder / "config.yaml"),
    ]:
        before = load_settings(model, path)
        path.write_text(re.sub(r"(?m)^# (?!The other)", "", path.read_text()))
        after = load_settings(model, path)
        assert after.model_dump() == before.model_dump()
        assert "privacy" in after.model_fields_set - before.model_fields_set


def test_a_methods_preset_does_not_outlast_the_method(tmp_path):
    path = Federation(tmp_path, "method=ucda", "model.size=64").folder / "config.yaml"
    assert not load_settings(CoordinatorConfig, path).guard
    changed = load_settings(CoordinatorConfig, path, ["method=auto"])
    assert (changed.guard, changed.model.size) == (True, 64)


def test_init_overwrites_nothing(federation, data):
    site = federation.add_site("a", data)
    before = {path: path.read_bytes() for path in federation.root.rglob("*.key")}
    with pytest.raises(TadaError, match="already exists"):
        client("init", site, "--name", "a", "--data", data)
    with pytest.raises(TadaError, match="already exists"):
        server("init", federation.folder, "--host", "localhost", "--port", 1)
    (federation.folder / "config.yaml").unlink()
    server("init", federation.folder, "--host", "localhost", "--port", 1)
    assert {path: path.read_bytes() for path in before} == before


@pytest.mark.parametrize("name", ["", "../up", "a/b", "two\nlines", " padded", "x" * 65, "$(id)"])
def test_a_name_that_could_do_harm_is_refused(tmp_path, data, name):
    with pytest.raises(TadaError, match="cannot name a site"):
        client("init", tmp_path / "site", "--name", name, "--data", data)
    assert not (tmp_path / "site").exists()


@pytest.mark.parametrize(
    ("host", "port", "cause"),
    [
        ("https://fed.example.org", 8443, "without scheme or port"),
        ("fed.example.org:8443", 8443, "without scheme or port"),
        ("0.0.0.0", 8443, "cannot be dialled"),
        ("localhost", 70000, "65535"),
    ],
)
def test_a_bad_address_is_refused(tmp_path, host, port, cause):
    with pytest.raises(TadaError, match=cause):
        server("init", tmp_path / "fed", "--host", host, "--port", port)
    assert not (tmp_path / "fed").exists()


@pytest.mark.parametrize(
    ("host", "listen"), [("localhost", "127.0.0.1"), ("::1", "::1"), ("Fed.Example.org", "0.0.0.0")]
)
def test_only_a_public_name_opens_a_public_interface(tmp_path, host, listen):
    server("init", tmp_path, "--host", host, "--port", 8443)
    assert load_settings(CoordinatorConfig, tmp_path / "config.yaml").connection.listen == listen
    assert Identity.load(tmp_path).member.hosts == [host.lower()]


def test_a_changed_or_unexpected_request_is_refused(federation, data, tmp_path):
    shown = fingerprints(client("init", tmp_path / "a", "--name", "a", "--data", data))["Site"]
    request, renamed = tmp_path / "a/request.json", tmp_path / "renamed.json"
    renamed.write_text(json.dumps(json.loads(request.read_text()) | {"name": "b"}))

    def enroll(path, *options, out=tmp_path / "a.kit"):
        return server("enroll", federation.folder, path, "--out", out, *options)

    with pytest.raises(TadaError, match="changed or damaged"):
        enroll(renamed)
    with pytest.raises(TadaError, match="Do not enrol it"):
        enroll(request, "--fingerprint", "0000")
    with pytest.raises(TadaError, match="is not a kit"):
        enroll(request, out=federation.folder / "config.yaml")
    assert not Registry(federation.folder).roster()
    enroll(request, "--fingerprint", shown.lower().replace("-", " "))
    assert list(Registry(federation.folder).roster()) == ["a"]


def test_a_damaged_file_never_gives_a_traceback_or_another_identity(federation, data, tmp_path):
    site, rng = federation.add_site("a", data), random.Random(0)
    key, damaged = Identity.load(site).member.key, tmp_path / "damaged"
    for path, read in [
        (site / "request.json", lambda: Request.read(damaged).key),
        (tmp_path / "a.kit", lambda: Kit.read(damaged).member.key),
    ]:
        refused = 0
        for _ in range(300):
            content = bytearray(path.read_bytes())
            content[rng.randrange(len(content))] = rng.choice(b'AZaz09+/"{ \xff')
            damaged.write_bytes(content)
            try:
                assert read() == key
            except TadaError:
                refused += 1
        assert refused > 150


def test_a_kit_that_mail_has_reformatted_still_works(federation, data, tmp_path):
    federation.add_site("a", data)
    kit = tmp_path / "a.kit"
    kit.write_text(kit.read_text().replace("\n", "\r\n"), encoding="utf-8-sig")
    assert "has joined" in client("join", kit, "--site", federation.config("a"))


def test_a_name_belongs_to_one_key(federation, data, tmp_path):
    federation.add_site("North", data)
    with pytest.raises(TadaError, match="already enrolled, with another key"):
        federation.add_site("north", data)


def test_a_site_joins_only_with_its_own_kit_and_federation(federation, data, tmp_path):
    site = federation.add_site("a", data)
    federation.add_site("b", data)
    other, other_kit = Federation(tmp_path / "other"), tmp_path / "other.kit"
    shown = server("enroll", other.folder, site / "request.json", "--out", other_kit)

    def join(kit, *options):
        client("join", kit, "--site", federation.config("a"), *options)

    with pytest.raises(TadaError, match='made for "b"'):
        join(tmp_path / "b.kit")
    with pytest.raises(TadaError, match="another federation"):
        join(other_kit)
    with pytest.raises(TadaError, match="Do not use it"):
        join(tmp_path / "a.kit", "--fingerprint", fingerprints(shown)["Federation"])
    assert Identity.load(site).authority == Registry(federation.folder).authority
    join(other_kit, "--fingerprint", fingerprints(shown)["Federation"])
    assert Identity.load(site).authority == Registry(other.folder).authority


def test_a_revoked_site_comes_back_only_with_a_new_key(federation, data, tmp_path):
    site, kit = federation.add_site("north", data), tmp_path / "north.kit"
    with pytest.raises(TadaError, match='Did you mean "north"'):
        server("revoke", federation.folder, "nort")
    server("revoke", federation.folder, "north")
    assert re.search(r"north .* revoked", server("status", federation.folder))
    with pytest.raises(TadaError, match="was revoked"):
        server("enroll", federation.folder, site / "request.json", "--out", kit)

    client("rekey", "--site", federation.config("north"))
    server("enroll", federation.folder, site / "request.json", "--out", kit)
    client("join", kit, "--site", federation.config("north"))
    assert Registry(federation.folder).roster()["north"] == Identity.load(site).member


def test_expiry_is_announced_and_renewal_keeps_the_roster(federation, data, tmp_path):
    site, kit = federation.add_site("a", data), tmp_path / "a.kit"
    roster = Registry(federation.folder).roster().fingerprint
    server("renew", federation.folder, "a", "--out", kit, "--days", 10)
    server("renew", federation.folder, "--days", 10)
    warned = server("status", federation.folder)
    assert "certificate of a expires on" in warned
    assert "coordinator's certificate expires on" in warned

    server("renew", federation.folder, "a", "--out", kit)
    server("renew", federation.folder)
    client("join", kit, "--site", federation.config("a"))
    assert "Warning" not in server("status", federation.folder)
    assert not Identity.load(site).member.expires_soon
    assert Registry(federation.folder).roster().fingerprint == roster


def test_a_run_that_cannot_begin_says_why(federation, data, tmp_path):
    with pytest.raises(TadaError, match="no source package"):
        server("run", federation.folder)
    with pytest.raises(TadaError, match=r"is not for fed\.example\.org"):
        server("run", federation.folder, "--set", "connection.host=fed.example.org")
    client("init", tmp_path / "a", "--name", "a", "--data", data)
    with pytest.raises(TadaError, match="no certificate yet"):
        client("--site", tmp_path / "a/config.yaml")
    site = federation.add_site("b", data)
    shutil.copy(tmp_path / "a/keys/identity.key", site / "keys")
    with pytest.raises(TadaError, match="does not belong to"):
        client("--site", site / "config.yaml")


def test_a_roster_holds_only_distinct_sites_of_the_authority(federation):
    authority = Authority.load(federation.folder)
    a, b = authority.new_site("a").member, authority.new_site("b").member
    assert list(Roster.from_pems([b.pem, a.pem], authority.member)) == ["a", "b"]
    for intruder in [
        Authority.generate().new_site("c").member,
        Identity.load(federation.folder).member,
        authority.member,
        authority.new_site("a").member,
        authority.certify_site("c", a.key),
    ]:
        with pytest.raises(TadaError, match="The roster lists"):
            Roster.from_pems([a.pem, b.pem, intruder.pem], authority.member)


def test_a_signature_holds_for_one_signer_purpose_and_content(tmp_path):
    authority, package = Authority.generate(), tmp_path / "package.safetensors"
    sign_package(authority, package, "digest")
    check_package(authority.member, "digest", read_signature(package))
    for signer, digest, signature in [
        (authority, "another digest", read_signature(package)),
        (Authority.generate(), "digest", read_signature(package)),
        (authority, "digest", authority.sign("another purpose", b"digest")),
        (authority, "digest", b""),
    ]:
        with pytest.raises(TadaError, match="not the one that"):
            check_package(signer.member, digest, signature)
