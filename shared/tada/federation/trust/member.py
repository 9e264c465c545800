"""The public side of an identity: a name, bound to a key by a certificate."""

import re
import unicodedata
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated, cast

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.serialization import Encoding
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID
from pydantic import AfterValidator

from tada.federation.trust import keys
from tada.runtime.errors import TadaError

EXPIRY_NOTICE = timedelta(days=30)


def site_name(name: str) -> str:
    """``name``, if it fits a certificate and is harmless as a folder name or in a log."""
    name = unicodedata.normalize("NFC", name)
    if not re.fullmatch(r"\w([\w .'-]*\w)?", name) or len(name.encode()) > 64:
        raise ValueError(
            f"{name!r} cannot name a site. Use up to 64 letters and digits, with spaces, dots, "
            "apostrophes or hyphens between them"
        )
    return name


SiteName = Annotated[str, AfterValidator(site_name)]


@dataclass(frozen=True)
class Member:
    """The certificate of a site, of the coordinator, or of the authority that issued both."""

    certificate: x509.Certificate

    @classmethod
    def from_pem(cls, pem: str | bytes, place: Path | str) -> "Member":
        damaged = TadaError(f"{place} holds a damaged certificate, or one that TADA did not make.")
        try:
            certificate = x509.load_pem_x509_certificate(
                pem.encode() if isinstance(pem, str) else pem
            )
            names = certificate.subject.get_attributes_for_oid(NameOID.COMMON_NAME)
            if len(names) != 1 or not isinstance(certificate.public_key(), keys.PublicKey):
                raise damaged
        except (ValueError, UnsupportedAlgorithm, x509.InvalidVersion) as error:
            raise damaged from error
        return cls(certificate)

    @classmethod
    def read(cls, path: Path) -> "Member":
        return cls.from_pem(path.read_bytes(), path)

    @property
    def name(self) -> str:
        return str(self.certificate.subject.get_attributes_for_oid(NameOID.COMMON_NAME)[0].value)

    @property
    def key(self) -> keys.PublicKey:
        return cast(keys.PublicKey, self.certificate.public_key())

    @property
    def fingerprint(self) -> str:
        """Of the key, so that a renewed certificate has the same one."""
        return keys.fingerprint(keys.public_bytes(self.key))

    @property
    def pem(self) -> str:
        return self.certificate.public_bytes(Encoding.PEM).decode()

    @property
    def expires(self) -> datetime:
        return self.certificate.not_valid_after_utc

    @property
    def expired(self) -> bool:
        return self.expires <= datetime.now(UTC)

    @property
    def expires_soon(self) -> bool:
        return self.expires <= datetime.now(UTC) + EXPIRY_NOTICE

    @property
    def expiry(self) -> str:
        """The end of a sentence about this certificate: "expires on 2030-01-31"."""
        return f"{'expired' if self.expired else 'expires'} on {self.expires:%Y-%m-%d}"

    @property
    def hosts(self) -> list[str]:
        """Of the coordinator's certificate: the names under which sites accept it."""
        names = self.certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName)
        return [str(name.value) for name in names.value]

    def verifies(self, purpose: str, data: bytes, signature: bytes) -> bool:
        """Whether this member signed ``data`` for ``purpose``."""
        return keys.verifies(self.key, purpose, data, signature)

    def is_site_of(self, authority: "Member") -> bool:
        """Whether ``authority`` issued this certificate to a site. TLS checks the dates."""
        try:
            self.certificate.verify_directly_issued_by(authority.certificate)
            usage = self.certificate.extensions.get_extension_for_class(x509.ExtendedKeyUsage)
            site_name(self.name)
        except (ValueError, TypeError, InvalidSignature, x509.ExtensionNotFound):
            return False
        return ExtendedKeyUsageOID.CLIENT_AUTH in usage.value
