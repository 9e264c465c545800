"""The socket that ``serve`` listens on, and the web server behind it."""

import ipaddress
import shlex
import socket
import ssl
from pathlib import Path

import uvicorn
from fastapi import FastAPI

from tada.federation.connection import address
from tada.runtime.console import console
from tada.runtime.errors import TadaError


def check_certificate(certificate: Path | None, key: Path | None) -> None:
    if certificate is None:
        if key:
            raise TadaError("--key needs --certificate.")
        return
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate, key, password="")
    except OSError as error:
        raise TadaError(
            f"--certificate {certificate}: {error.strerror}. Give a PEM certificate, and its key "
            "without a password."
        ) from error


def bound(host: str, port: int, *, protected: bool) -> socket.socket:
    """A listening socket, which is on loopback unless the traffic is ``protected``."""
    try:
        family, *_, place = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        if not (protected or ipaddress.ip_address(place[0]).is_loopback):
            raise TadaError(
                f"--host {host} would send images and the token over the network unencrypted. Give "
                "--certificate; or --plain-http, if a proxy in front of it encrypts."
            )
        listener = socket.create_server(place, family=family)
    except (OSError, UnicodeError) as error:
        raise TadaError(
            f"{address(host, port)}: {error}. Give another --host or --port."
        ) from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each answer waits 40 ms
    return listener


def run(
    application: FastAPI,
    listener: socket.socket,
    token: Path,
    certificate: Path | None,
    key: Path | None,
) -> None:
    """Serve until Ctrl-C or SIGTERM. Requests are not logged."""
    url = f"{'https' if certificate else 'http'}://{address(*listener.getsockname()[:2])}"
    console.print(f"Serving at {url}, described at {url}/openapi.json")
    console.print(f"The token is in {token}. For example:")
    header = f'"Authorization: Bearer $(cat {shlex.quote(str(token))})"'
    console.print(f"  curl -H {header} --data-binary @image.png {url}/predict")
    config = uvicorn.Config(
        application,
        log_level="warning",
        access_log=False,
        server_header=False,
        ws="none",
        timeout_graceful_shutdown=10,
        ssl_certfile=certificate,
        ssl_keyfile=key,
    )
    uvicorn.Server(config).run([listener])
