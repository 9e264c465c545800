"""Becoming a member of a federation: ``init``, ``join`` and ``rekey``."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tada.runtime.command_line import FirstSettings
from tada.runtime.console import console, notices
from tada.runtime.errors import TadaError
from tada_client.commands.options import SiteOption, site_config

if TYPE_CHECKING:
    from tada.federation.trust import Member
    from tada.federation.trust.enrolment import Request


def init(
    site: Annotated[Path, typer.Argument(help="The folder to create.")],
    name: Annotated[str, typer.Option(help="The site's name, which the other sites will see.")],
    data: Annotated[Path, typer.Option(help="A folder of images, or a table of them.")],
    overrides: FirstSettings = None,
) -> None:
    """Create a site: its config, its private key, and a request for the coordinator."""
    from tada.adaptation.task import survey_for
    from tada.federation.trust import keys
    from tada.federation.trust.enrolment import Request
    from tada.federation.trust.identity import KEY
    from tada.runtime.first_config import write_first_config
    from tada.runtime.settings import validate
    from tada_client.config import SiteConfig
    from tada_client.outgoing.class_names import sharing_notice, unlisted_notice

    path = site / "config.yaml"
    if path.exists():
        raise TadaError(f"{path} already exists. Edit it, or choose another folder.")
    values = {"name": name, "data": str(data.expanduser().absolute())}
    config = validate(SiteConfig, values, overrides or (), place="init", folder=Path.cwd())
    found = survey_for(None, config)
    key = keys.read_key(site / KEY) if (site / KEY).exists() else keys.new_key()
    keys.write_key(site / KEY, key)
    request = Request.write(site / "request.json", config.name, key)
    write_first_config(path, config, [*values, *(overrides or ())])
    console.print("\n".join(found.lines()))
    for warning in found.warnings:
        notices.print(f"Warning: {warning}")
    for notice in (*unlisted_notice(config, found.samples, None), *sharing_notice(config)):
        console.print(notice)
    console.print(f"\nCreated {path}.")
    _show_request(site, request)


def join(
    kit: Annotated[Path, typer.Argument(help="The kit that the coordinator sent.")],
    site: SiteOption,
    fingerprint: Annotated[
        str | None, typer.Option(help="Refuse the kit unless the federation has this fingerprint.")
    ] = None,
) -> None:
    """Install the certificate from a kit: the first one, or a renewed one."""
    from tada.federation.connection import address
    from tada.federation.trust import Identity, keys
    from tada.federation.trust.enrolment import KIT, Kit
    from tada.federation.trust.identity import KEY

    config, folder = site_config(site), site.parent
    given, key = Kit.read(kit), keys.read_key(folder / KEY)
    if given.member.key != key.public_key():
        raise TadaError(
            f'{kit} was made for "{given.member.name}" with the key {given.member.fingerprint}, '
            f"not for this site. Send {folder / 'request.json'} to the coordinator for a new kit."
        )
    if given.member.name != config.name:
        raise TadaError(
            f'{site} names this site "{config.name}", but it was enrolled as '
            f'"{given.member.name}". Change `name` back, or ask anew with `tada-client rekey`.'
        )
    if given.member.expired:
        raise TadaError(f"{kit} {given.member.expiry}. Ask the coordinator for a new one.")
    _check_federation(kit, given.authority, folder, fingerprint)
    given.write(folder / KIT)
    Identity(key, given.member, given.authority).save(folder)
    console.print(
        f"{config.name} has joined the federation at {address(given.host, given.port)}. "
        f"Its certificate {given.member.expiry}.\n"
        f"  Site fingerprint:        {given.member.fingerprint}\n"
        f"  Federation fingerprint:  {given.authority.fingerprint}\n"
        f"Compare both with the coordinator by phone. Then: tada-client check --site {site}"
    )


def _check_federation(kit: Path, authority: "Member", folder: Path, expected: str | None) -> None:
    from tada.federation.trust import Member, keys
    from tada.federation.trust.identity import AUTHORITY

    if expected is not None:
        if not keys.same_fingerprint(expected, authority.fingerprint):
            raise TadaError(
                f"{kit} is from the federation {authority.fingerprint}, not {expected}. "
                "Do not use it, and tell the coordinator."
            )
    elif (folder / AUTHORITY).exists() and Member.read(folder / AUTHORITY).key != authority.key:
        raise TadaError(
            f"{kit} is from another federation than the one that this site has joined. To change "
            "over, get its fingerprint from the coordinator by phone, and pass --fingerprint."
        )


def rekey(site: SiteOption) -> None:
    """Replace a lost or exposed key, and write a new request. The old certificate is dropped."""
    from tada.federation.trust import keys
    from tada.federation.trust.enrolment import Request
    from tada.federation.trust.identity import CERTIFICATE, KEY
    from tada.runtime.supervision import exclusive

    config, folder = site_config(site), site.parent
    key = keys.new_key()
    with exclusive(folder):
        (folder / CERTIFICATE).unlink(missing_ok=True)
        keys.write_key(folder / KEY, key)
        request = Request.write(folder / "request.json", config.name, key)
    console.print(f'The coordinator must revoke "{config.name}" before enrolling it again.')
    _show_request(folder, request)


def _show_request(folder: Path, request: "Request") -> None:
    console.print(
        f"Send {folder / 'request.json'} to the coordinator. It holds the name and a public key.\n"
        f"  Site fingerprint:  {request.fingerprint}"
    )
