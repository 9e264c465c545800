"""The coordinator's one public port: mutual TLS in front of the gateway."""

import asyncio
import socket
import ssl
import threading

import uvicorn
from cryptography import x509
from uvicorn.protocols.http.h11_impl import H11Protocol

from tada.federation.connection import CoordinatorConnection, address
from tada.federation.trust import Member
from tada.runtime.errors import TadaError
from tada_server.transport.gateway import Gateway


def bind(connection: CoordinatorConnection) -> socket.socket:
    family = socket.AF_INET6 if ":" in connection.listen else socket.AF_INET
    try:
        port = socket.create_server((connection.listen, connection.port), family=family)
    except OSError as error:
        raise TadaError(
            f"Cannot listen on {address(connection.listen, connection.port)}: {error.strerror}. "
            "Stop the program that holds the port, or change `connection` in config.yaml."
        ) from error
    port.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return port


def listen(port: socket.socket, tls: ssl.SSLContext, gateway: Gateway) -> asyncio.AbstractEventLoop:
    """Serve ``gateway`` until the process ends, in the loop that is returned."""

    class Connection(H11Protocol):
        """Tells the gateway who is calling, which ASGI does not."""

        def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
            super().connection_made(transport)
            certificate = transport.get_extra_info("ssl_object").getpeercert(binary_form=True)
            self.app_state = {"site": Member(x509.load_der_x509_certificate(certificate))}
            gateway.connected(self.app_state["site"])

        def connection_lost(self, exc: Exception | None) -> None:
            super().connection_lost(exc)
            gateway.disconnected(self.app_state["site"])

    config = uvicorn.Config(
        gateway,
        http=Connection,
        ws="none",
        lifespan="off",
        log_config=None,
        proxy_headers=False,
        server_header=False,
        ssl_context_factory=lambda *_: tls,
        timeout_keep_alive=120,  # Several heartbeats: a busy site keeps its connection.
    )
    loop = asyncio.new_event_loop()
    serving = uvicorn.Server(config).serve([port])
    threading.Thread(target=loop.run_until_complete, args=[serving], daemon=True).start()
    return loop
