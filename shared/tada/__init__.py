"""Federated, source-free adaptation of medical image models."""

from tada.api import Model, Segmenter, adapt, load_model, prepare_package
from tada.runtime.errors import TadaError

__all__ = ["Model", "Segmenter", "TadaError", "adapt", "load_model", "prepare_package"]
