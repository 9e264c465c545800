"""Methods, tasks and encoders by name: TADA's own, and those of installed packages."""

import pkgutil
from dataclasses import dataclass
from importlib import import_module
from importlib.metadata import entry_points
from typing import Any

from tada.runtime.errors import TadaError, did_you_mean


@dataclass(frozen=True)
class Registry:
    """Classes of one kind. Nothing is imported until it is asked for, and only installed code is.

    Attributes:
        kind: An installed package adds a class as an entry point of the group ``tada.KINDs``.
        package: TADA's own are the modules of this package, and name their class ``KIND``.
        inner: If given, they are its subpackages instead, and this module of each has the class.
    """

    kind: str
    package: str
    inner: str = ""

    def names(self) -> list[str]:
        return sorted({*self._own(), *entry_points(group=f"tada.{self.kind}s").names})

    def __getitem__(self, name: str) -> Any:
        if module := self._own().get(name):
            return getattr(import_module(module), self.kind.upper())
        for entry in entry_points(group=f"tada.{self.kind}s", name=name):
            try:
                return entry.load()
            except (ImportError, AttributeError) as error:
                raise TadaError(
                    f'The {self.kind} "{name}" cannot be loaded from {entry.value} ({error}). '
                    "Install its package anew."
                ) from error
        hint = did_you_mean(name, self.names()) or f" There are: {', '.join(self.names())}."
        raise TadaError(f'No {self.kind} "{name}" is installed on this machine.{hint}')

    def _own(self) -> dict[str, str]:
        return {
            found.name.replace("_", "-"): f"{self.package}.{found.name}.{self.inner}".rstrip(".")
            for found in pkgutil.iter_modules(import_module(self.package).__path__)
            if found.ispkg or not self.inner
        }
