"""P-256 keys. A site has one, which serves TLS, Flower's node identity and its signatures."""

import hashlib
from pathlib import Path

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tada.runtime.errors import TadaError
from tada.runtime.files import write_whole

PrivateKey = ec.EllipticCurvePrivateKey
PublicKey = ec.EllipticCurvePublicKey


def new_key() -> PrivateKey:
    return ec.generate_private_key(ec.SECP256R1())


def write_key(path: Path, key: PrivateKey) -> None:
    """Store ``key`` where only its owner can read it."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    pem = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    write_whole(path, pem, owner_only=True)


def read_key(path: Path) -> PrivateKey:
    damaged = TadaError(f"{path} is damaged, or is not a TADA key. Restore it from a backup.")
    try:
        key = serialization.load_pem_private_key(path.read_bytes(), password=None)
    except (ValueError, TypeError, UnsupportedAlgorithm) as error:
        raise damaged from error
    if not isinstance(key, PrivateKey):
        raise damaged
    return key


def public_bytes(key: PublicKey) -> bytes:
    """The key as PEM, which is also how Flower identifies a node."""
    return key.public_bytes(
        serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
    )


def fingerprint(content: bytes) -> str:
    """96 bits of SHA-256, grouped for reading aloud."""
    return hashlib.sha256(content).digest()[:12].hex("-", 2).upper()


def same_fingerprint(typed: str, shown: str) -> bool:
    """Whether they agree, whatever the case and the separators."""
    return "".join(filter(str.isalnum, typed)).upper() == shown.replace("-", "")


def sign(key: PrivateKey, purpose: str, data: bytes) -> bytes:
    """A signature of ``data`` that is valid for ``purpose`` only."""
    return key.sign(_statement(purpose, data), ec.ECDSA(hashes.SHA256()))


def verifies(key: PublicKey, purpose: str, data: bytes, signature: bytes) -> bool:
    try:
        key.verify(signature, _statement(purpose, data), ec.ECDSA(hashes.SHA256()))
    except InvalidSignature:
        return False
    return True


def _statement(purpose: str, data: bytes) -> bytes:
    return b"tada\0" + purpose.encode() + b"\0" + data
