"""Writing files whole or not at all, and the versioned formats that everything is stored in."""

import hashlib
import json
import os
import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from tada.runtime.errors import TadaError

_ARRAYS_DIGEST, _HEADER_DIGEST = "arrays_sha256", "header_sha256"
"""In the header of a file of arrays. Those that release 0.2 wrote have neither."""


class DamagedFile(TadaError):
    """A stored file no longer holds what was written to it."""


@contextmanager
def replacing(path: Path, *, owner_only: bool = False) -> Iterator[Path]:
    """Yield a draft that takes the place of ``path`` once the block ends without an error.

    Args:
        owner_only: Make the file readable by its owner only, from its first byte.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{secrets.token_hex(4)}.{path.name}")
    draft.touch(mode=0o600 if owner_only else 0o666)
    try:
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_whole(path: Path, content: bytes | str, *, owner_only: bool = False) -> None:
    """Write ``content`` (text as UTF-8) so that a crash leaves the old file or the new one."""
    with replacing(path, owner_only=owner_only) as draft:
        draft.write_bytes(content.encode() if isinstance(content, str) else content)


def digest_of(path: Path) -> str:
    """The file's SHA-256."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@dataclass(frozen=True)
class Format:
    """A stored format. Its files carry its name and version, which reading checks."""

    name: str
    version: int

    def stamp(self, fields: Mapping[str, Any]) -> dict[str, Any]:
        """``fields`` with this format's name and version."""
        return {"format": self.name, "version": self.version, **fields}

    def check(self, document: Any, place: Path | str) -> dict[str, Any]:
        """The fields of a stamped ``document``, if it is of this format."""
        if not isinstance(document, dict) or document.get("format") != self.name:
            raise TadaError(f"{place} is not a TADA {self.name} file.")
        if document.get("version") != self.version:
            raise TadaError(
                f"{place} has format version {document.get('version')}, and this release reads "
                f"version {self.version}. Upgrade TADA."
            )
        return {key: value for key, value in document.items() if key not in ("format", "version")}

    def write_json(
        self, path: Path, fields: Mapping[str, Any], *, owner_only: bool = False
    ) -> None:
        text = json.dumps(self.stamp(fields), indent=2, ensure_ascii=False, allow_nan=False)
        write_whole(path, text + "\n", owner_only=owner_only)

    def read_json(self, path: Path) -> dict[str, Any]:
        try:
            return self.check(json.loads(path.read_bytes()), path)
        except ValueError as error:
            raise self._damaged(path, error) from error

    def write_arrays(
        self,
        path: Path,
        arrays: Mapping[str, np.ndarray],
        fields: Mapping[str, Any],
        *,
        owner_only: bool = False,
    ) -> None:
        """Write safetensors, with ``fields`` and the digests of both as JSON in the header."""
        dense = {name: np.asarray(array, order="C") for name, array in arrays.items()}
        header = self.stamp(fields) | {_ARRAYS_DIGEST: _digest_of_arrays(dense)}
        header[_HEADER_DIGEST] = _digest_of_header(header)
        write_whole(path, save(dense, {"tada": json.dumps(header)}), owner_only=owner_only)

    def read_arrays(self, path: Path) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        """The arrays and fields, exactly as they were written, or else :class:`DamagedFile`."""
        with self._opened(path) as (file, header, digest):
            fields = self.check(header, path)
            arrays = {name: file.get_tensor(name) for name in file.offset_keys()}
        if digest is not None and digest != _digest_of_arrays(arrays):
            raise self._damaged(path, "its arrays do not match their digest")
        return arrays, fields

    def read_fields(self, path: Path) -> dict[str, Any]:
        """The JSON header of a file of arrays, without reading the arrays."""
        with self._opened(path) as (_, header, _):
            return self.check(header, path)

    def is_of(self, path: Path) -> bool:
        """Whether a file of arrays says that it is of this format, in any version."""
        with self._opened(path) as (_, header, _):
            return header.get("format") == self.name

    @contextmanager
    def _opened(self, path: Path) -> Iterator[tuple[Any, dict[str, Any], str | None]]:
        """The file, its checked header, and the digest that its arrays must have."""
        try:
            with safe_open(path, "numpy") as file:
                header = dict(json.loads((file.metadata() or {}).get("tada", "{}")))
                expected = header.pop(_HEADER_DIGEST, None)
                if (expected or _ARRAYS_DIGEST in header) and expected != _digest_of_header(header):
                    raise self._damaged(path, "its header does not match its digest")
                yield file, header, header.pop(_ARRAYS_DIGEST, None)
        except (SafetensorError, TypeError, ValueError) as error:
            raise self._damaged(path, error) from error

    def _damaged(self, path: Path, cause: object) -> DamagedFile:
        return DamagedFile(
            f"{path} is damaged, or is not a TADA {self.name} file ({cause}). "
            "Restore it from a copy, or make it anew."
        )


def _digest_of_header(header: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(header, allow_nan=False).encode()).hexdigest()


def _digest_of_arrays(arrays: Mapping[str, np.ndarray]) -> str:
    digest = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        digest.update(json.dumps([name, array.dtype.name, array.shape]).encode())
        digest.update(array.data)
    return digest.hexdigest()
