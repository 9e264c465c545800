"""The standard gRPC health service, for probes."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import grpc
from grpc_health.v1 import health, health_pb2_grpc

from tada.runtime.errors import TadaError


@contextmanager
def serving_health(address: str) -> Iterator[str]:
    """Answer SERVING for as long as the block runs. Yields the address, with port 0 resolved."""
    server = grpc.server(ThreadPoolExecutor(2), options=[("grpc.so_reuseport", 0)])
    service = health.HealthServicer()
    health_pb2_grpc.add_HealthServicer_to_server(service, server)
    try:
        port = server.add_insecure_port(address)
    except RuntimeError as error:
        raise TadaError(
            f"--health {address}: cannot listen there. Give a free HOST:PORT of this machine."
        ) from error
    server.start()
    try:
        yield f"{address.rpartition(':')[0]}:{port}"
    finally:
        service.enter_graceful_shutdown()
        server.stop(grace=None)
