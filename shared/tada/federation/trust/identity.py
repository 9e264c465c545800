"""The private side of an identity, kept in the ``keys`` folder of a site or of the coordinator."""

import ssl
from dataclasses import dataclass
from pathlib import Path

from tada.federation.trust import keys
from tada.federation.trust.member import Member
from tada.runtime.errors import TadaError
from tada.runtime.files import write_whole

KEY = Path("keys/identity.key")
CERTIFICATE = Path("keys/identity.pem")
AUTHORITY = Path("keys/authority.pem")


@dataclass(frozen=True)
class Identity:
    """A key, its certificate, and the one authority that its owner trusts."""

    key: keys.PrivateKey
    member: Member
    authority: Member

    @classmethod
    def load(cls, folder: Path) -> "Identity":
        if not (folder / CERTIFICATE).exists():
            raise TadaError(not_joined(folder))
        key, member = keys.read_key(folder / KEY), Member.read(folder / CERTIFICATE)
        if member.key != key.public_key():
            raise TadaError(
                f"{folder / CERTIFICATE} does not belong to {folder / KEY}. "
                "Restore both from the same backup."
            )
        return cls(key, member, Member.read(folder / AUTHORITY))

    def save(self, folder: Path) -> None:
        keys.write_key(folder / KEY, self.key)
        write_whole(folder / AUTHORITY, self.authority.pem)
        write_whole(folder / CERTIFICATE, self.member.pem)

    @property
    def name(self) -> str:
        return self.member.name

    def sign(self, purpose: str, data: bytes) -> bytes:
        return keys.sign(self.key, purpose, data)


def not_joined(folder: Path) -> str:
    return (
        f"{folder} has no certificate yet. Send {folder / 'request.json'} to the coordinator, "
        "and pass the kit that comes back to `tada-client join`."
    )


def mutual_tls(folder: Path, *, server: bool) -> ssl.SSLContext:
    """TLS 1.3 that presents the identity in ``folder`` and accepts only its authority's members."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if server else ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.verify_mode = ssl.CERT_REQUIRED
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    context.hostname_checks_common_name = False
    context.load_verify_locations(folder / AUTHORITY)
    context.load_cert_chain(folder / CERTIFICATE, folder / KEY)
    return context
