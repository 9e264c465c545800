"""The federation's certificates: ``init``, ``enroll``, ``renew`` and ``revoke``."""

from __future__ import annotations

import ipaddress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tada.runtime.command_line import FirstSettings
from tada.runtime.console import console
from tada.runtime.errors import TadaError
from tada_server.commands.options import Folder, coordinator_config

if TYPE_CHECKING:
    from tada.federation.trust import Authority, Identity
    from tada.federation.trust.enrolment import Request


Days = Annotated[
    int | None,
    typer.Option(min=1, max=3650, help="How long the certificate lasts. Default: a year."),
]


def init(
    folder: Folder,
    host: Annotated[str, typer.Option(help="The name or IP address that sites will dial.")],
    port: Annotated[int, typer.Option(help="The one port that sites must reach.")],
    overrides: FirstSettings = None,
) -> None:
    """Create a federation: its config and its certificate authority."""
    from tada.federation.connection import CoordinatorConnection, address
    from tada.federation.trust import Authority
    from tada.federation.trust.authority import AUTHORITY_KEY
    from tada.runtime.first_config import write_first_config
    from tada.runtime.settings import validate
    from tada_server.config import CoordinatorConfig

    path = folder / "config.yaml"
    if path.exists():
        raise TadaError(f"{path} already exists. Edit it, or choose another folder.")
    host = validate(CoordinatorConnection, {"host": host, "port": port}, place="init").host
    values = {"connection": {"host": host, "port": port, "listen": _interface_for(host)}}
    config = validate(CoordinatorConfig, values, overrides or (), place="init", folder=Path.cwd())
    if not (folder / AUTHORITY_KEY).exists():
        Authority.generate().save(folder)
    authority = Authority.load(folder)
    _certify_coordinator(folder, authority, config.connection.host, None)
    write_first_config(path, config, [*values, *(overrides or ())])
    console.print(
        f"Created {path}. Sites will dial {address(host, port)}.\n"
        f"  Federation fingerprint:  {authority.member.fingerprint}\n"
        f"Back up {folder / 'keys'}. Next: tada-server prepare {folder} --data DATA"
    )


def _interface_for(host: str) -> str:
    """Loopback for a federation on one machine, and otherwise every interface."""
    try:
        ip = ipaddress.ip_address(host)
    except ValueError:
        return "127.0.0.1" if host == "localhost" else "0.0.0.0"
    if ip.is_unspecified:
        raise TadaError(f"--host {host} cannot be dialled. Give the name that sites will use.")
    if ip.is_loopback:
        return host
    return "::" if ip.version == 6 else "0.0.0.0"


def _certify_coordinator(
    folder: Path, authority: Authority, host: str, days: int | None
) -> Identity:
    from tada.federation.trust import Identity, keys
    from tada.federation.trust.authority import MEMBER_DAYS
    from tada.federation.trust.identity import KEY

    key = keys.read_key(folder / KEY) if (folder / KEY).exists() else keys.new_key()
    member = authority.certify_coordinator(host, key.public_key(), days or MEMBER_DAYS)
    identity = Identity(key, member, authority.member)
    identity.save(folder)
    return identity


def enroll(
    folder: Folder,
    request: Annotated[Path, typer.Argument(help="The site's request.json.")],
    out: Annotated[Path, typer.Option(help="The kit to write, for the site.")],
    fingerprint: Annotated[
        str | None, typer.Option(help="Refuse the request unless it has this fingerprint.")
    ] = None,
    days: Days = None,
) -> None:
    """Let a site in, and write the kit that it joins with."""
    from tada.federation.trust import keys
    from tada.federation.trust.enrolment import Request

    asked = Request.read(request)
    if fingerprint is not None and not keys.same_fingerprint(fingerprint, asked.fingerprint):
        raise TadaError(
            f"{request} has the fingerprint {asked.fingerprint}, not {fingerprint}. "
            "Do not enrol it, and tell the site."
        )
    _issue_kit(folder, asked, out, days)


def renew(
    folder: Folder,
    site: Annotated[
        str | None, typer.Argument(help="A site's name. Without it: the coordinator.")
    ] = None,
    out: Annotated[Path | None, typer.Option(help="The kit to write, for the site.")] = None,
    days: Days = None,
) -> None:
    """Issue a new certificate for the same key. Fingerprints stay as they are."""
    from tada.federation.trust import Authority, Registry
    from tada.federation.trust.enrolment import Request

    if site is not None and out is not None:
        _issue_kit(folder, Request(site, Registry(folder).site(site).key), out, days)
    elif site is None and out is None:
        host = coordinator_config(folder).connection.host
        member = _certify_coordinator(folder, Authority.load(folder), host, days).member
        console.print(
            f"The coordinator's certificate for {host} now {member.expiry}. "
            "It applies from the next start of `tada-server run`."
        )
    else:
        raise TadaError("Give a site's name and --out, or neither for the coordinator itself.")


def _issue_kit(folder: Path, request: Request, out: Path, days: int | None) -> None:
    from tada.federation.trust import Authority, Registry
    from tada.federation.trust.authority import MEMBER_DAYS
    from tada.federation.trust.enrolment import Kit

    connection = coordinator_config(folder).connection
    authority = Authority.load(folder)
    if out.exists() and not _is_kit(out):
        raise TadaError(f"{out} exists and is not a kit. Choose another --out.")
    member = authority.certify_site(request.name, request.key, days or MEMBER_DAYS)
    Registry(folder).enroll(member)
    Kit(member, authority.member, connection.host, connection.port).write(out)
    console.print(
        f"{member.name} is enrolled, with a certificate that {member.expiry}.\n"
        f"  Site fingerprint:        {member.fingerprint}\n"
        f"  Federation fingerprint:  {authority.member.fingerprint}\n"
        f"Send {out} to the site, and compare both fingerprints by phone. It holds no secret."
    )


def _is_kit(path: Path) -> bool:
    from tada.federation.trust.enrolment import Kit

    try:
        Kit.read(path)
    except TadaError:
        return False
    return True


def revoke(folder: Folder, site: Annotated[str, typer.Argument(help="The site's name.")]) -> None:
    """Shut a site's key out for good. A running coordinator refuses its next request."""
    from tada.federation.trust import Registry

    coordinator_config(folder)
    Registry(folder).revoke(site)
    console.print(f"{site} is revoked. It can come back only with a new key.")
