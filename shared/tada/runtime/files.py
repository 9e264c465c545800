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
from safetensors.numpy import load_file, save

from tada.runtime.errors import TadaError


@contextmanager
def replacing(path: Path, *, private: bool = False) -> Iterator[Path]:
    """Yield a draft that takes the place of ``path`` once the block ends without an error.

    Args:
        private: Make the file readable by its owner only, from its first byte.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{secrets.token_hex(4)}.{path.name}")
    draft.touch(mode=0o600 if private else 0o666)
    try:
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_whole(path: Path, content: bytes | str, *, private: bool = False) -> None:
    """Write ``content`` (text as UTF-8) so that a crash leaves the old file or the new one."""
    with replacing(path, private=private) as draft:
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

    def write_json(self, path: Path, fields: Mapping[str, Any], *, private: bool = False) -> None:
        text = json.dumps(self.stamp(fields), indent=2, ensure_ascii=False, allow_nan=False)
        write_whole(path, text + "\n", private=private)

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
        private: bool = False,
    ) -> None:
        """Write safetensors, with ``fields`` as JSON in the header."""
        header = {"tada": json.dumps(self.stamp(fields), allow_nan=False)}
        dense = {name: np.asarray(array, order="C") for name, array in arrays.items()}
        write_whole(path, save(dense, header), private=private)

    def read_arrays(self, path: Path) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        fields = self.read_fields(path)
        return load_file(path), fields

    def read_fields(self, path: Path) -> dict[str, Any]:
        """The JSON header of a file of arrays, without reading the arrays."""
        return self.check(self._header(path), path)

    def is_of(self, path: Path) -> bool:
        """Whether a file of arrays says that it is of this format, in any version."""
        header = self._header(path)
        return isinstance(header, dict) and header.get("format") == self.name

    def _header(self, path: Path) -> Any:
        try:
            with safe_open(path, "numpy") as file:
                return json.loads((file.metadata() or {}).get("tada", "{}"))
        except (SafetensorError, ValueError) as error:
            raise self._damaged(path, error) from error

    def _damaged(self, path: Path, error: Exception) -> TadaError:
        return TadaError(f"{path} is damaged, or is not a TADA {self.name} file ({error}).")
