"""Reading what users have: tables, folders, images and slides."""

from tada.data.reading import read_samples
from tada.data.sample import Sample, Scale
from tada.data.settings import DataSettings

__all__ = ["DataSettings", "Sample", "Scale", "read_samples"]
