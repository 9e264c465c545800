"""Sites on the actors of Flower's Ray engine.

Flower's own pool gives a message to any idle actor. Here a site stays with one, because its
features and the secrets of a sum in progress are in that actor's memory, and nowhere else.
"""

import socket
from collections.abc import Iterable, Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import ray
from flwr.app import Context, Error, Message
from flwr.simulation.ray_transport.ray_actor import BasicActorPool, ClientAppActor

from tada.runtime.console import explain, notices
from tada.runtime.errors import TadaError
from tada_sim.engine import Engine
from tada_sim.grid import Delivery, Node, SimulatedGrid, enter_run
from tada_sim.hosting import Host
from tada_sim.workers import plan_workers


class RayGrid(SimulatedGrid):
    """Needs a connection to a cluster, whose end also ends the actors.

    Args:
        configs: Each site's ``config.yaml``, by name, at a path that the workers see too.
    """

    def __init__(self, configs: Mapping[str, Path], engine: Engine, *, device: str) -> None:
        super().__init__(configs)
        machines = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        count, resources = plan_workers(
            machines, ray.available_resources(), engine, sites=len(configs), device=device
        )
        pool = BasicActorPool(ClientAppActor, resources, {"on_actor_init_fn": enter_run})
        pool.add_actors_to_pool(count)
        notices.print(
            f"Ray workers: {count}. CPUs each: {resources['num_cpus']}. "
            f"GPUs each: {resources['num_gpus']:g}."
        )
        self._actors: dict[str, Any] = {
            name: pool.pool[number % count] for number, name in enumerate(configs)
        }
        self._apps = {
            name: partial(_app, config, engine.memory) for name, config in configs.items()
        }

    def _deliver(self, deliveries: Iterable[Delivery]) -> Sequence[Message]:
        asked = {
            self._actors[name].run.remote(self._apps[name], message, name, context): name
            for name, message, context in deliveries
        }
        replies, pending = {}, list(asked)
        while pending:  # As they come, so that a fault does not wait for the slowest site.
            (answer,), pending = ray.wait(pending)
            replies[answer] = _reply(answer, asked[answer])
        return [replies[answer] for answer in asked]


def _reply(answer: ray.ObjectRef, name: str) -> Message:
    try:
        _, reply, _ = ray.get(answer)
    except ray.exceptions.RayError as error:
        raise TadaError(
            f"The Ray worker of {name} failed. Every machine needs this release of TADA, and "
            f"memory for its workers: a larger --cpus makes them fewer. Ray says:\n{error}"
        ) from error
    if reply.has_error():
        raise TadaError(reply.error.reason)
    return reply


def _app(config: Path, memory: float) -> Node:
    """In an actor: the site's app. A fault comes back as a reply, since Flower would wrap it."""

    def call(message: Message, context: Context) -> Message:
        try:
            return _node(config, memory)(message, context)
        except (TadaError, OSError) as error:
            return Message(Error(0, explain(error)), reply_to=message)

    return call


@cache
def _node(config: Path, memory: float) -> Node:
    if not config.exists():
        raise TadaError(
            f"The Ray worker on {socket.gethostname()} cannot see {config}. Every machine needs "
            "the data, the cache and --out at the same paths, as on a shared disk."
        )
    return _host(memory).node(config)


_host = cache(Host)
