"""The site's Flower ClientApp. Every reply is the output of ``policy.release``."""

from flwr.app import Array, ArrayRecord, Context, Error, Message, RecordDict
from flwr.clientapp import ClientApp

from tada.federation import messages as m
from tada.federation.wire import RECORD, OtherRelease, decode
from tada_client.outgoing.ledger import Ledger
from tada_client.outgoing.policy import Outgoing, release
from tada_client.rounds.participant import Fault, Participant
from tada_client.site.folder import Site
from tada_client.site.outcome import write_report


def client_app(site: Site) -> ClientApp:
    """The app of ``site``. It never raises, since Flower would send the text to the coordinator.

    A fault is left in ``site.failure`` for whoever runs the app.
    """
    participant, ledger = Participant(site), Ledger(site.folder)
    app = ClientApp()

    def respond(message: Message) -> bytes:
        try:
            data = message.content.array_records[RECORD][RECORD].data
            request = decode(data, m.Request, "The coordinator")
            reply = release(participant.answer(request), participant.privacy, ledger)
            if isinstance(request, m.Close) and (site.folder / "results.json").exists():
                write_report(site.folder)
        except Exception as error:
            site.failure = error
            return release(Outgoing(m.Failed(cause=_cause(error))), participant.privacy, ledger)
        return reply

    @app.query()
    def query(message: Message, context: Context) -> Message:
        site.failure = None
        try:
            data = respond(message)
        except OSError as error:  # The ledger cannot be written, so no content may leave.
            site.failure = error
            return Message(Error(code=0), reply_to=message)
        array = Array("uint8", (len(data),), "bytes", data)
        return Message(RecordDict({RECORD: ArrayRecord({RECORD: array})}), reply_to=message)

    return app


def _cause(error: Exception) -> m.Cause:
    if isinstance(error, OtherRelease):
        return "version"
    return error.cause if isinstance(error, Fault) else "error"
