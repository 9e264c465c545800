"""A message as bytes: a line with the release and the kind, a line of JSON, then safetensors."""

import re
from typing import TypeVar

from pydantic import ValidationError
from safetensors import SafetensorError
from safetensors.numpy import load, save

from tada.federation import messages
from tada.federation.connection import RELEASE
from tada.federation.messages import Message, WithArrays
from tada.runtime.errors import TadaError

RECORD = "tada"
"""The key of these bytes in a Flower message."""

_HEAD = re.compile(rb"TADA ([\w.+!-]{1,40}) (\w{1,40})\n([^\n]*)\n")

M = TypeVar("M", bound=Message)


class Malformed(TadaError):
    pass


class OtherRelease(Malformed):
    pass


def encode(message: Message) -> bytes:
    head = f"TADA {RELEASE} {type(message).__name__}\n{message.model_dump_json()}\n".encode()
    if not isinstance(message, WithArrays):
        return head
    return head + save({name: array.copy("C") for name, array in message.arrays.items()})


def decode(data: bytes, expected: type[M], sender: str) -> M:
    """The message in ``data``, which must be of a kind of ``expected``."""
    malformed = Malformed(f"{sender} sent a malformed message.")
    if not (head := _HEAD.match(data)):
        raise malformed
    if (release := head[1].decode()) != RELEASE:
        raise OtherRelease(
            f"{sender} runs TADA {release}, and this machine runs {RELEASE}. "
            "Install the same release on both."
        )
    kind = getattr(messages, head[2].decode(), None)
    if not (isinstance(kind, type) and issubclass(kind, expected)):
        raise malformed
    try:
        message = kind.model_validate_json(head[3])
        if isinstance(message, WithArrays):
            # safetensors returns them in a random order, which would reach sums over the arrays.
            arrays = dict(sorted(load(data[head.end() :]).items()))
            return message.model_copy(update={"arrays": arrays})
    except (ValidationError, SafetensorError, KeyError) as error:
        raise malformed from error
    if head.end() < len(data):
        raise malformed
    return message
