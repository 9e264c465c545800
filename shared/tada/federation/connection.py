"""Where the coordinator listens, how a site reaches it, and what TADA adds to Flower's requests."""

import ipaddress
import re
from enum import IntEnum
from importlib.metadata import version
from typing import Annotated

from pydantic import AfterValidator, Field, HttpUrl, PositiveInt

from tada.runtime.settings import Settings

RELEASE = version("tada")
RELEASE_HEADER = "tada-release"
SESSION_HEADER = "tada-session"
"""Random for each start of a site, so that two copies of one site cannot answer in turn."""
RUN_HEADER = "tada-run"
"""In the answer to a probe: the run's random name, by which an idle site notices a new run."""

HOLD_SECONDS = 20
"""How long the gateway holds a request for work. Below the idle limit of common proxies."""


class Verdict(IntEnum):
    """The HTTP statuses by which the gateway tells a site what to do next."""

    REFUSED = 403
    """Stop, for the reason in the body."""
    COMPLETE = 410
    TOO_LARGE = 413
    REJOIN = 428
    """The coordinator has restarted since the site joined."""


def _host(text: str) -> str:
    try:
        return str(ipaddress.ip_address(text.strip("[]")))
    except ValueError:
        label = r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?"
        if not re.fullmatch(rf"(?![\d.]+$)({label}\.)*{label}", text.lower()):
            raise ValueError(
                f"{text!r} is not a host name or an IP address. Give it without scheme or port, "
                "such as fed.example.org"
            ) from None
        return text.lower()


Host = Annotated[str, AfterValidator(_host)]
Port = Annotated[int, Field(ge=1, le=65535)]


def address(host: str, port: int) -> str:
    """``host:port``, as a URL has it."""
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


class CoordinatorConnection(Settings):
    host: Host = "localhost"
    """The name that sites dial, and that the coordinator's certificate carries."""
    port: Port = 8443
    listen: Host = "127.0.0.1"
    """The interface to listen on; 0.0.0.0 for all."""
    max_reply_mb: PositiveInt = 2048
    """A larger reply from a site is refused."""


class SiteConnection(Settings):
    host: Host | None = None
    """With ``port``: where the coordinator is, if it has moved since it made the site's kit."""
    port: Port | None = None
    proxy: HttpUrl | None = None
    """A proxy that supports CONNECT. Without it, HTTPS_PROXY and NO_PROXY apply."""
    max_message_mb: PositiveInt = 8192
    """A larger message from the coordinator is refused."""
