"""A whole federation on one machine."""

from tada.offline import stay_offline

stay_offline()
