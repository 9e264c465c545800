"""A Ray cluster for one run: a private one on this machine, or one that is already running."""

import logging
import os
import secrets
import site
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import urlsplit

from tada.runtime.errors import TadaError
from tada.runtime.extras import require

LOOPBACK = "127.0.0.1"
OBJECT_STORE_BYTES = 2 * 10**9
"""Room for the messages of one step. Ray would claim three tenths of the memory."""

_PASSWORD = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
"""Else any user of the machine could run code through the ports."""

_NO_TIPS = {"RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0"}


@contextmanager
def cluster(address: str | None) -> Iterator[str]:
    """Connect Ray to the cluster at ``address``, or to a new one. Yields its ``HOST:PORT``."""
    variables = _NO_TIPS | ({} if address else _PASSWORD)
    # Not TMPDIR, which can be too long for the paths of Ray's sockets.
    scratch = TemporaryDirectory(prefix="tada-", dir=os.environ.get("RAY_TMPDIR", "/tmp"))
    with _environment(**variables), scratch as home:
        ray = require("ray", extra="ray")
        if ray.is_initialized():
            raise TadaError("This program is already connected to Ray. Call ray.shutdown() first.")
        _read_environment_again(ray)
        try:
            yield _join(ray, address) if address else _start(ray, Path(home))
        finally:
            ray.shutdown()


@contextmanager
def _environment(**variables: str) -> Iterator[None]:
    earlier = {name: os.environ[name] for name in variables.keys() & os.environ.keys()}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            os.environ.pop(name, None)
        os.environ.update(earlier)


def _read_environment_again(ray: Any) -> None:
    """Ray reads it on import, which the calling program may have done already."""
    # Else Ray looks for a route to 8.8.8.8, and listens on that interface.
    ray._private.ray_constants.ENABLE_RAY_CLUSTER = False
    ray._config.initialize("")
    ray._raylet.AuthenticationTokenLoader.instance().reset_cache()


def _start(ray: Any, home: Path) -> str:
    """Ray asks the clouds' metadata addresses where it is, unless its home has this file."""
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    with _environment(HOME=str(home), PYTHONUSERBASE=site.getuserbase()):
        started = ray.init(
            "local",
            include_dashboard=False,
            resources={"TPU": 0},  # It would take any VFIO device for one, and ask Google's cloud.
            object_store_memory=OBJECT_STORE_BYTES,
            _node_ip_address=LOOPBACK,
            _temp_dir=str(home),
            logging_level=logging.ERROR,
        )
    return started["gcs_address"]


def _join(ray: Any, address: str) -> str:
    _check_answers(address)
    try:
        ray.init(address, logging_level=logging.ERROR)
    except (ConnectionError, RuntimeError, ray.exceptions.RayError) as error:
        raise TadaError(
            f"Cannot join the Ray cluster at {address}: {error.__cause__ or error}\nRun this "
            f"command on one of its machines. They need Ray {ray.__version__} and the same Python."
        ) from error
    return address


def _check_answers(address: str) -> None:
    """Ray itself would go on trying for many minutes."""
    try:
        parts = urlsplit(f"//{address}")
        if parts.netloc != address or not (parts.hostname and parts.port):
            raise ValueError
        socket.create_connection((parts.hostname, parts.port), timeout=10).close()
    except ValueError:
        raise TadaError(f'The Ray address "{address}" is not of the form HOST:PORT.') from None
    except OSError as error:
        raise TadaError(
            f"No Ray cluster answers at {address}: {error.strerror or error}. Check the address, "
            "or leave it out to start one on this machine."
        ) from error
