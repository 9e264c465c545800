"""Libraries that come with an extra of the distribution."""

from importlib import import_module
from typing import Any

from tada.runtime.errors import TadaError


class MissingExtra(TadaError):
    """The installation is at fault, and not the file that was being read."""


def require(module: str, *, extra: str) -> Any:
    """Import ``module``, or say which extra brings it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise MissingExtra(
            f'This needs {module}, which is not installed. Install TADA with its "{extra}" extra.'
        ) from error
