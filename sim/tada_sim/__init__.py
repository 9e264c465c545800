"""A whole federation on one machine."""

from tada.runtime.offline import stay_offline

stay_offline()
