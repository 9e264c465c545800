"""Federated, source-free adaptation of medical image models."""

from tada.api import Model, load_model, prepare_package
from tada.errors import TadaError

__all__ = ["Model", "TadaError", "load_model", "prepare_package"]
