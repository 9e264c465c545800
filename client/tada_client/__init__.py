"""The hospital's side of a federation."""

from tada.runtime.offline import stay_offline

stay_offline()
