"""The two files of an enrolment. Neither holds a secret.

A site sends a request, and gets a kit back. What could go wrong on the way is that someone swaps
one of them, so both sides compare fingerprints by phone.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding
from cryptography.x509.oid import NameOID

from tada.federation.connection import CoordinatorConnection
from tada.federation.trust import keys
from tada.federation.trust.authority import common_name
from tada.federation.trust.member import Member, site_name
from tada.runtime.errors import TadaError
from tada.runtime.files import Format
from tada.runtime.settings import validate

KIT = Path("keys/kit.json")
"""Where a site keeps the kit that it joined with."""

_REQUEST = Format("enrolment request", 1)
_KIT = Format("kit", 1)
_MAX_BYTES = 100_000


@dataclass(frozen=True)
class Request:
    """A site's name and public key, signed with its private key."""

    name: str
    key: keys.PublicKey

    @classmethod
    def write(cls, path: Path, name: str, key: keys.PrivateKey) -> "Request":
        builder = x509.CertificateSigningRequestBuilder().subject_name(common_name(name))
        pem = builder.sign(key, hashes.SHA256()).public_bytes(Encoding.PEM).decode()
        _REQUEST.write_json(path, {"name": name, "request": pem})
        return cls(name, key.public_key())

    @classmethod
    def read(cls, path: Path) -> "Request":
        fields = _read_small(_REQUEST, path)
        changed = TadaError(f"{path} was changed or damaged. Ask the site to send it again.")
        try:
            request = x509.load_pem_x509_csr(str(fields["request"]).encode())
            (signed_name,) = request.subject.get_attributes_for_oid(NameOID.COMMON_NAME)
            name, key = site_name(str(fields["name"])), request.public_key()
            intact = request.is_signature_valid and signed_name.value == name
        except (KeyError, ValueError, UnsupportedAlgorithm, x509.InvalidVersion) as error:
            raise changed from error
        if not (intact and isinstance(key, keys.PublicKey) and isinstance(key.curve, ec.SECP256R1)):
            raise changed
        return cls(name, key)

    @property
    def fingerprint(self) -> str:
        return keys.fingerprint(keys.public_bytes(self.key))


@dataclass(frozen=True)
class Kit:
    """A site's certificate, the authority to trust, and the coordinator's address."""

    member: Member
    authority: Member
    host: str
    port: int

    def write(self, path: Path) -> None:
        fields = {
            "host": self.host,
            "port": self.port,
            "certificate": self.member.pem,
            "authority": self.authority.pem,
        }
        _KIT.write_json(path, fields)

    @classmethod
    def read(cls, path: Path) -> "Kit":
        fields = _read_small(_KIT, path)
        member = Member.from_pem(str(fields.get("certificate")), path)
        authority = Member.from_pem(str(fields.get("authority")), path)
        if not member.is_site_of(authority):
            raise TadaError(f"{path} was changed or damaged. Ask the coordinator to send it again.")
        address = {key: fields.get(key) for key in ("host", "port")}
        coordinator = validate(CoordinatorConnection, address, place=str(path))
        return cls(member, authority, coordinator.host, coordinator.port)


def _read_small(kind: Format, path: Path) -> dict[str, Any]:
    if path.stat().st_size > _MAX_BYTES:
        raise TadaError(f"{path} is too large to be a TADA {kind.name} file.")
    return kind.read_json(path)
