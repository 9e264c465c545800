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
from unittest.mock import patch
from urllib.parse import urlsplit

from tada.errors import TadaError
from tada.extras import require

LOOPBACK = "127.0.0.1"
OBJECT_STORE_BYTES = 2 * 10**9
"""Room for the messages of one step. Ray would claim three tenths of the memory."""

_QUIET = {"logging_level": logging.ERROR}


@contextmanager
def cluster(address: str | None) -> Iterator[str]:
    """Connect Ray to the cluster at ``address``, or to a new one. Yields its ``HOST:PORT``."""
    with patch.dict(os.environ, {} if address else _password()), TemporaryDirectory() as home:
        os.environ["RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO"] = "0"  # Else it warns of a future change.
        ray = require("ray", extra="ray")
        if ray.is_initialized():
            raise TadaError("This program is already connected to Ray. Call ray.shutdown() first.")
        # Else Ray looks for a route to 8.8.8.8, and listens on that interface. The variable that
        # sets this is read on import, which the calling program may have done already.
        ray._private.ray_constants.ENABLE_RAY_CLUSTER = False
        try:
            yield _join(address) if address else _start(Path(home))
        finally:
            ray.shutdown()


def _password() -> dict[str, str]:
    """Without one, any user of the machine could run code through the cluster's ports."""
    return {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}


def _start(home: Path) -> str:
    """Ray asks the clouds' metadata addresses where it is, unless its home has this file."""
    import ray

    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    with patch.dict(os.environ, HOME=str(home), PYTHONUSERBASE=site.getuserbase()):
        started = ray.init(
            "local",
            include_dashboard=False,
            resources={"TPU": 0},  # It would take any VFIO device for one, and ask Google's cloud.
            object_store_memory=OBJECT_STORE_BYTES,
            _node_ip_address=LOOPBACK,
            _temp_dir=str(home),
            **_QUIET,
        )
    return started["gcs_address"]


def _join(address: str) -> str:
    import ray

    _check_answers(address)
    try:
        ray.init(address, **_QUIET)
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
