"""How many Ray workers a simulation gets, and what each of them reserves."""

from collections.abc import Mapping, Sequence

from tada.runtime.errors import TadaError
from tada_sim.engine import Engine

Resources = Mapping[str, float]
"""As Ray counts them, under ``CPU`` and ``GPU``."""


def plan_workers(
    machines: Sequence[Resources], free: Resources, engine: Engine, *, sites: int, device: str
) -> tuple[int, dict[str, float]]:
    """One worker for each GPU, or without GPUs for each site, as far as the cluster has room.

    Args:
        free: What other jobs leave of the whole cluster. If it is nothing, one worker waits.
    """
    with_gpus = [machine for machine in machines if machine.get("GPU") and machine.get("CPU")]
    if engine.gpus and device == "cpu":
        raise TadaError("--gpus has no use with `device: cpu`. Leave one of them out.")
    if (engine.gpus or device.startswith("cuda")) and not with_gpus:
        raise TadaError("Ray finds no GPU. Leave out --gpus and `device`, to run on the CPUs.")
    gpus = (engine.gpus or 1) if with_gpus and device != "cpu" else 0
    cores = [int(machine.get("CPU", 0)) for machine in machines]
    if gpus:
        share = min(machine["CPU"] // (machine["GPU"] * int(1 / gpus)) for machine in with_gpus)
    else:
        share = min(sum(cores) // sites, min(filter(None, cores), default=1))
    cpus = engine.cpus or max(int(share), 1)

    def room(resources: Resources) -> int:
        by_cpus = int(resources.get("CPU", 0)) // cpus
        return min(by_cpus, int(resources.get("GPU", 0) * int(1 / gpus))) if gpus else by_cpus

    if not (capacity := sum(map(room, machines))):
        raise TadaError(f"No machine of the Ray cluster has {cpus} CPUs for a worker. See --cpus.")
    return min(sites, capacity, max(room(free), 1)), {"num_cpus": cpus, "num_gpus": gpus}
