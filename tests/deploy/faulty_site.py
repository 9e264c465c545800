"""A real site with a different fault in most rounds: ``python faulty_site.py CONFIG RELEASE``.

It embeds until the file RELEASE exists.
"""

import sys
import threading
import time
from pathlib import Path

import numpy as np

from tada.federation import messages as m
from tada.federation.wire import encode
from tada.runtime.logs import log_to
from tada_client.rounds import app
from tada_client.rounds.participant import Participant
from tada_client.transport import take_part

FAULTS = {
    2: lambda vector: vector + np.uint64(2**62),
    4: lambda vector: np.full(vector.shape, np.nan),
    5: lambda vector: vector[:-1],
    6: lambda vector: np.zeros(2_000_000, np.uint64),
}
HANGS_IN_ROUND = 7

true_release, true_answer = app.release, Participant.answer


def release(outgoing, privacy, ledger):
    sound, reply = true_release(outgoing, privacy, ledger), outgoing.reply
    if isinstance(reply, m.Vector) and outgoing.round in FAULTS:
        vector = FAULTS[outgoing.round](reply.arrays["vector"])
        return encode(reply.model_copy(update={"arrays": {"vector": vector}}))
    return sound


def answer(self, request):
    if isinstance(request, m.Round) and request.round == HANGS_IN_ROUND:
        threading.Event().wait()
    outgoing = true_answer(self, request)
    if isinstance(request, m.Embed):
        print("Embedding slowly", flush=True)
        while not Path(sys.argv[2]).exists():
            time.sleep(0.05)
    return outgoing


app.release, Participant.answer = release, answer
log_to(Path(sys.argv[1]).parent / "logs/site.log")
take_part.take_part(Path(sys.argv[1]))
