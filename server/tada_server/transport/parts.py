"""Flower's two routes for the parts of a message, without the web framework around them.

They are ten of the twelve requests of an exchange. The framework would hand each from thread to
thread five times, which doubles the coordinator's processor time: 0.23 s in place of 0.11 s for
each site and round.
"""

from typing import Any

from flwr.proto.message_pb2 import PullObjectRequest, PushObjectRequest
from flwr.supercore.error import FlowerError
from flwr.supercore.protobuf.constants import PROTOBUF_MEDIA_TYPE
from flwr.superlink.routers.fleet.node_auth import authenticate_node
from flwr.superlink.servicer.fleet import fleet_handlers
from google.protobuf.message import DecodeError
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from tada_server.transport.superlink import SuperLink

_ROUTES: dict[str, tuple[Any, Any]] = {
    "pull-object": (PullObjectRequest, fleet_handlers.pull_object),
    "push-object": (PushObjectRequest, fleet_handlers.push_object),
}


def serve_part(superlink: SuperLink, route: str, request: Request, body: bytes) -> Response | None:
    """Flower's answer, after Flower's check of the node's signature.

    None for another route, and for a request that Flower refuses, whose answer the framework words.
    """
    if route not in _ROUTES:
        return None
    kind, handle = _ROUTES[route]
    try:
        request.scope["app"], request.state.protobuf_request = superlink.app, kind.FromString(body)
        authenticate_node(request)
        answer = handle(request.state.protobuf_request, superlink.state)
    except (DecodeError, HTTPException, FlowerError):
        return None
    return Response(answer.SerializeToString(), media_type=PROTOBUF_MEDIA_TYPE)
