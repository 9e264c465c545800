"""The coordinator's side of a federation."""

from tada.offline import stay_offline

stay_offline()
