"""The authority's signature of a source package, kept in a file beside it."""

from pathlib import Path

from tada.federation.trust.authority import Authority
from tada.federation.trust.member import Member
from tada.runtime.errors import TadaError
from tada.runtime.files import Format

_FORMAT = Format("package signature", 1)
_PURPOSE = "package"


def sign_package(authority: Authority, package: Path, digest: str) -> None:
    signature = authority.sign(_PURPOSE, digest.encode())
    _FORMAT.write_json(_beside(package), {"signature": signature.hex()})


def read_signature(package: Path) -> bytes:
    try:
        return bytes.fromhex(_FORMAT.read_json(_beside(package))["signature"])
    except (FileNotFoundError, KeyError, TypeError, ValueError) as error:
        raise TadaError(f"{package} has no signature. Run `tada-server prepare`.") from error


def check_package(authority: Member, digest: str, signature: bytes) -> None:
    if not authority.verifies(_PURPOSE, digest.encode(), signature):
        raise TadaError(
            "The source package is not the one that the federation's authority signed: it was "
            "changed or damaged. The coordinator must run `tada-server prepare` again."
        )


def _beside(package: Path) -> Path:
    return package.with_name(f"{package.name}.sig.json")
