"""The only way out of a site: a reply is checked, described and recorded in the ledger."""

from dataclasses import dataclass, field

import numpy as np

from tada.adaptation.state import NOISY_SUMS
from tada.federation import messages as m
from tada.federation.privacy.settings import Privacy
from tada.federation.vectors import Layout, length
from tada.federation.wire import encode
from tada_client.outgoing.ledger import Ledger


@dataclass(frozen=True)
class Outgoing:
    """A reply, and what the ledger says about it.

    Attributes:
        tensors: The layout of its vector.
        final: It belongs to the sum of the final test scores, which follows the last round.
    """

    reply: m.Reply
    round: int | None = None
    tensors: Layout = field(default_factory=dict)
    withheld: tuple[str, ...] = ()
    final: bool = False


def release(outgoing: Outgoing, privacy: Privacy, ledger: Ledger) -> bytes:
    """The bytes that leave the site, once they have passed its policy and are in its ledger."""
    reply = outgoing.reply
    description = _describe(reply, noisy=bool(privacy.epsilon) and NOISY_SUMS in outgoing.tensors)
    if isinstance(reply, m.Vector):
        found = {name: (array.dtype, array.shape) for name, array in reply.arrays.items()}
        if found != {"vector": (np.uint64, (length(outgoing.tensors),))}:
            raise PermissionError("A reply holds tensors that are not listed.")
        if privacy.masking and not reply.masked:
            raise PermissionError("A vector is not masked.")
        if reply.own_scores and privacy.scores != "per-site":
            raise PermissionError("A reply holds this site's own scores.")
    message = encode(reply)
    ledger.append(
        message,
        kind=type(reply).__name__.lower(),
        round=None if outgoing.final else outgoing.round,
        description=f"For the final test scores: {description}" if outgoing.final else description,
        tensors=outgoing.tensors,
        withheld=outgoing.withheld,
    )
    return message


def _describe(reply: m.Reply, *, noisy: bool) -> str:
    """A reply in plain words. A kind that is not listed here cannot leave."""
    match reply:
        case m.Done():
            return "An acknowledgement, with no content."
        case m.Missing(what=what):
            return f"A request for the run's {what}."
        case m.Names(classes=classes):
            return f"The names of new classes: {', '.join(classes) or 'none'}."
        case m.Advert():
            return "Signed one-time public keys for a masked sum."
        case m.Boxes(boxes=boxes):
            return f"Shares of the masks' seeds, encrypted for {len(boxes)} peers."
        case m.Vector(masked=masked, own_scores=own_scores):
            return (
                f"This site's part of the sum, {'masked' if masked else 'NOT masked'}"
                f"{', with noise' if noisy else ''}"
                f"{', and its own test scores, readable' if own_scores else ''}."
            )
        case m.Confirmation():
            return "A signature of who is in the sum."
        case m.Shares():
            return "Shares that unmask the sum, and no single site's part."
        case m.Declined(reason=reason):
            return f"That the site takes no part, because {m.REASONS[reason]}."
        case m.Failed(cause=cause):
            return f"That the site cannot go on, because {m.CAUSES[cause]}."
    raise PermissionError(f"A {type(reply).__name__} is not a listed reply.")
