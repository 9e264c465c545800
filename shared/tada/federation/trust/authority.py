"""The federation's certificate authority. It also signs the source package."""

import ipaddress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from tada.federation.trust import keys
from tada.federation.trust.identity import AUTHORITY, Identity
from tada.federation.trust.member import Member
from tada.runtime.errors import TadaError
from tada.runtime.files import write_whole

AUTHORITY_KEY = Path("keys/authority.key")
AUTHORITY_DAYS = 20 * 365
MEMBER_DAYS = 365


@dataclass(frozen=True)
class Authority:
    key: keys.PrivateKey
    member: Member

    @classmethod
    def generate(cls) -> "Authority":
        key = keys.new_key()
        name = f"TADA federation {keys.fingerprint(keys.public_bytes(key.public_key()))}"
        certificate = (
            _draft(name, key.public_key(), AUTHORITY_DAYS, is_authority=True)
            .issuer_name(common_name(name))
            .sign(key, hashes.SHA256())
        )
        return cls(key, Member(certificate))

    @classmethod
    def load(cls, folder: Path) -> "Authority":
        if not (folder / AUTHORITY_KEY).exists():
            raise TadaError(
                f"{folder / AUTHORITY_KEY} is missing. Put the authority's key back, or create a "
                "federation with `tada-server init`."
            )
        return cls(keys.read_key(folder / AUTHORITY_KEY), Member.read(folder / AUTHORITY))

    def save(self, folder: Path) -> None:
        keys.write_key(folder / AUTHORITY_KEY, self.key)
        write_whole(folder / AUTHORITY, self.member.pem)

    def sign(self, purpose: str, data: bytes) -> bytes:
        return keys.sign(self.key, purpose, data)

    def certify_site(self, name: str, key: keys.PublicKey, days: int = MEMBER_DAYS) -> Member:
        """A certificate that can dial the coordinator, and cannot pose as it."""
        return self._issue(_draft(name, key, days), ExtendedKeyUsageOID.CLIENT_AUTH)

    def certify_coordinator(
        self, host: str, key: keys.PublicKey, days: int = MEMBER_DAYS
    ) -> Member:
        address: x509.GeneralName
        try:
            address = x509.IPAddress(ipaddress.ip_address(host))
        except ValueError:
            address = x509.DNSName(host)
        draft = _draft("coordinator", key, days).add_extension(
            x509.SubjectAlternativeName([address]), critical=False
        )
        return self._issue(draft, ExtendedKeyUsageOID.SERVER_AUTH)

    def new_site(self, name: str) -> Identity:
        """A throwaway identity for a simulation. A real site makes its key at home."""
        key = keys.new_key()
        return Identity(key, self.certify_site(name, key.public_key()), self.member)

    def _issue(self, draft: x509.CertificateBuilder, usage: x509.ObjectIdentifier) -> Member:
        issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self.member.key)
        return Member(
            draft.issuer_name(self.member.certificate.subject)
            .add_extension(issuer, critical=False)
            .add_extension(x509.ExtendedKeyUsage([usage]), critical=False)
            .sign(self.key, hashes.SHA256())
        )


def common_name(name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])


def _draft(
    name: str, key: keys.PublicKey, days: int, *, is_authority: bool = False
) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    usage = x509.KeyUsage(
        digital_signature=True,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        key_cert_sign=is_authority,
        crl_sign=is_authority,
        encipher_only=False,
        decipher_only=False,
    )
    constraints = x509.BasicConstraints(ca=is_authority, path_length=0 if is_authority else None)
    return (
        x509.CertificateBuilder()
        .subject_name(common_name(name))
        .public_key(key)
        .serial_number(x509.random_serial_number())
        # Backdated, so that a slow clock is reported as such and not as a bad certificate.
        .not_valid_before(now - timedelta(days=2))
        .not_valid_after(now + timedelta(days=days))
        .add_extension(constraints, critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key), critical=False)
    )
