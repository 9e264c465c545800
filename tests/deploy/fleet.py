"""Flower's own fleet client, for tests that make a site's requests one at a time."""

from flwr.supernode.fleet_http_client import FleetHttpClient
from flwr.supernode.node_auth_http_interceptor import NodeAuthHttpInterceptor

from tada.federation.trust import Identity
from tada_client.transport.link import Link


def fleet_client(link: Link, signer: Identity) -> FleetHttpClient:
    """Connects with the certificate of ``link``, and signs with the key of ``signer``."""
    signing = NodeAuthHttpInterceptor(signer.key, signer.member.key)
    fleet = FleetHttpClient(f"https://{link.address}", interceptors=[signing])
    fleet._client = link.http
    return fleet
