"""The site's Flower ClientApp. Every reply is the output of ``release``."""

from collections.abc import Callable

from flwr.app import Array, ArrayRecord, Context, Error, Message, RecordDict
from flwr.clientapp import ClientApp

from tada.federation import messages as m
from tada.federation.wire import RECORD, OtherRelease, decode
from tada_client.outgoing.ledger import Ledger
from tada_client.outgoing.release import Outgoing, release
from tada_client.rounds.participant import Fault, Participant
from tada_client.site.folder import Site
from tada_client.site.outcome import write_report


def responder(site: Site) -> Callable[[bytes], bytes]:
    """From a request to the site's reply, which is empty if the ledger cannot be written.

    It never raises, since Flower would send the text to the coordinator. A fault is left in
    ``site.failure``.
    """
    participant, ledger = Participant(site), Ledger(site.folder)

    def answer(data: bytes) -> bytes:
        try:
            request = decode(data, m.Request, "The coordinator")
            reply = release(participant.answer(request), participant.privacy, ledger)
            if isinstance(request, m.Close) and (site.folder / "results.json").exists():
                write_report(site.folder)
        except Exception as error:
            site.failure = error
            return release(Outgoing(m.Failed(cause=_cause(error))), participant.privacy, ledger)
        return reply

    def respond(data: bytes) -> bytes:
        site.failure = None
        try:
            return answer(data)
        except OSError as error:
            site.failure = error
            return b""

    return respond


def client_app(site: Site) -> ClientApp:
    """The app of ``site``, for a process that stays up during a run."""
    app, respond = ClientApp(), responder(site)

    @app.query()
    def query(message: Message, context: Context) -> Message:
        try:
            request = message.content.array_records[RECORD][RECORD].data
        except (KeyError, ValueError):
            request = b""  # Refused, like any malformed request.
        if not (data := respond(request)):
            return Message(Error(code=0), reply_to=message)
        array = Array("uint8", (len(data),), "bytes", data)
        return Message(RecordDict({RECORD: ArrayRecord({RECORD: array})}), reply_to=message)

    return app


def _cause(error: Exception) -> m.Cause:
    if isinstance(error, OtherRelease):
        return "version"
    return error.cause if isinstance(error, Fault) else "error"
