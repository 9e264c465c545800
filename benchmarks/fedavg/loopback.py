"""Keeps a Python process's sockets on loopback. Every process of FLARE's environment starts so.

FLARE's simulator has no setting for it. Its server listens on all interfaces without
authentication, and its clients look up their own address by connecting a UDP socket to a private
one. They take a refusal to mean 127.0.0.1.
"""

import socket
from typing import Any

LOOPBACK = "127.0.0.1"
LOCAL, EVERY_INTERFACE = (LOOPBACK, "localhost", "::1"), ("", "0", "0.0.0.0")


def local(address: Any) -> Any:
    """``address`` with loopback in place of all interfaces. Any other host is refused."""
    if not isinstance(address, tuple) or address[0] in LOCAL:
        return address
    if address[0] in EVERY_INTERFACE:
        return (LOOPBACK, *address[1:])
    raise PermissionError(f"The benchmark stays on loopback, and {address[0]} is not on it.")


def confine() -> None:
    for name in ("bind", "connect", "connect_ex"):
        setattr(socket.socket, name, _locally(getattr(socket.socket, name)))


def is_confined() -> bool:
    return socket.socket.bind.__module__ == __name__


def _locally(method: Any) -> Any:
    return lambda self, address: method(self, local(address))
