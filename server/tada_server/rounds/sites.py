"""Asking the sites over Flower's grid: who is waited for, for how long, and who must catch up."""

import logging
import math
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from flwr.app import Array, ArrayRecord, Message, MessageType, RecordDict
from flwr.serverapp import Grid

from tada.federation import messages as m
from tada.federation.wire import RECORD, M, Malformed, OtherRelease, decode, encode

log = logging.getLogger(__name__)

POLL_SECONDS = 0.01
RETRY_SECONDS = 1
LONGEST_RETRY_SECONDS = 120
"""A site that waits for a person is asked ever less often, since each reply is in its ledger."""
REPORT_SECONDS = 1
MESSAGE_TTL = 365 * 24 * 3600

R = TypeVar("R", bound=m.Reply)


@dataclass
class Answers(Generic[R]):
    """The replies to one request. A site in neither mapping was silent, failing or faulty."""

    replies: dict[str, R] = field(default_factory=dict)
    declined: dict[str, m.Reason] = field(default_factory=dict)


@dataclass
class _Call:
    """One site that has yet to answer."""

    queue: list[m.Request]
    """The request, and after it whatever the site needs first. The last goes out next."""
    supplied: set[m.Supply] = field(default_factory=set)
    pending: str | None = None
    retry_at: float = 0
    cause: m.Cause | None = None
    """Why it could not go on, when it last replied."""
    since: float = field(default_factory=time.monotonic)


class Sites:
    """A site that is online and working is waited for. Silence and failure use up its deadline.

    Args:
        enrolled: Who may be asked now; a revocation ends the wait at once.
        supply: The request that gives a site what it says it is missing.
        report: Called when :attr:`states` is worth showing.
    """

    def __init__(
        self,
        grid: Grid,
        *,
        deadline: float,
        enrolled: Callable[[], Collection[str]],
        supply: Callable[[m.Supply], m.Request | None],
        report: Callable[[], None],
    ) -> None:
        self._grid, self._deadline = grid, deadline
        self._enrolled, self._supply, self._report = enrolled, supply, report
        self._seconds_absent: dict[str, float] = defaultdict(float)
        self.states: dict[str, str] = {}

    def await_online(self, names: Collection[str], count: int) -> None:
        """Wait, without limit, until ``count`` of the enrolled among ``names`` have connected."""
        seen: set[str] = set()
        while True:
            expected = set(names).intersection(self._enrolled())
            seen |= expected & self._online().keys()
            states = {
                name: "connected" if name in seen else "not yet connected" for name in expected
            }
            if states != self.states:
                self.states = states
                self._report()
            if len(seen) >= min(count, len(expected)):
                return
            time.sleep(10 * POLL_SECONDS)

    def convene(
        self,
        plan: m.Plan,
        names: Collection[str],
        *,
        quorum: int,
        limit: float,
        outdated: Callable[[], bool],
    ) -> bool:
        """Show the sites the plan, and return True once the run can begin.

        No clock runs until ``quorum`` sites are in. Then the absent ones use up their deadline,
        while one that has seen a changed roster has ``limit`` seconds to approve it, online or not.

        Args:
            outdated: Whether the roster has changed again, which ends the wait with False.
        """
        calls = {name: _Call([plan]) for name in names}
        self.states = dict.fromkeys(names, "not yet connected")
        now, stop, shown = time.monotonic(), math.inf, None
        while calls and not outdated():
            self._send(calls, online := self._online())
            for name, reply in self._receive(calls):
                call = calls[name]
                done = self._handle(name, call, reply, m.Done, lambda *_: True, Answers())
                if done or call.cause not in m.AWAITING_A_PERSON:  # A fault shows in the next step.
                    del calls[name]
            elapsed, now = time.monotonic() - now, time.monotonic()
            if len(names) - len(calls) >= quorum:
                stop = min(stop, now + limit)
                for name, call in list(calls.items()):
                    if call.cause == "roster":
                        self._seconds_absent[name] = math.inf if now > stop else 0
                    elif call.cause or name not in online:
                        self._seconds_absent[name] += elapsed
                    if self._seconds_absent[name] > self._deadline:
                        del calls[name]
            if shown != self.states:
                shown = dict(self.states)
                self._report()
            time.sleep(5 * POLL_SECONDS if calls else 0)
        return not outdated()

    def ask(
        self,
        requests: Mapping[str, m.Request],
        kind: type[R],
        *,
        accept: Callable[[str, R], bool] = lambda name, reply: True,
        quorum: int = 1,
        limit: float = math.inf,
        deadline: float = math.inf,
    ) -> Answers[R]:
        """Send each site its request, and wait for replies of ``kind``.

        Args:
            accept: Whether a reply is sound. A site whose reply is not counts as a dropout.
            limit: Seconds to wait for working sites, once ``quorum`` sites have answered.
            deadline: Replaces the usual one, where it is shorter.
        """
        calls = {name: _Call([request]) for name, request in requests.items()}
        answers, deadline = Answers[R](), min(deadline, self._deadline)
        now = reported = time.monotonic()
        stop = math.inf
        while calls:
            online = self._online()
            self._send(calls, online)
            for name, reply in self._receive(calls):
                if self._handle(name, calls[name], reply, kind, accept, answers):
                    del calls[name]
            elapsed, now = time.monotonic() - now, time.monotonic()
            if len(answers.replies) >= quorum:
                stop = min(stop, now + limit)
            enrolled = self._enrolled()
            for name, call in list(calls.items()):
                working = name in online and now >= call.retry_at
                self._seconds_absent[name] += 0 if working else elapsed
                if name not in enrolled:
                    self._give_up(name, calls, "revoked")
                elif not working and self._seconds_absent[name] > deadline:
                    self._give_up(name, calls, self.states[name] if call.retry_at else "silent")
                elif now > stop:
                    self._give_up(name, calls, "too slow for this round")
                elif not call.retry_at:
                    self.states[name] = "working" if working else "silent"
            if calls and now > reported + REPORT_SECONDS:
                reported = now
                self._report()
            if any(
                call.pending or name not in online or call.retry_at for name, call in calls.items()
            ):
                time.sleep(POLL_SECONDS)
        return Answers(dict(sorted(answers.replies.items())), answers.declined)

    def _online(self) -> dict[str, int]:
        return {node.name: node.node_id for node in self._grid.get_nodes()}

    def _send(self, calls: Mapping[str, _Call], online: Mapping[str, int]) -> None:
        now, enrolled = time.monotonic(), self._enrolled()
        due = {
            name: call
            for name, call in calls.items()
            if name in online and name in enrolled and not call.pending and now >= call.retry_at
        }
        if not due:
            return
        distinct = {id(call.queue[-1]): call.queue[-1] for call in due.values()}
        encoded = {key: encode(request) for key, request in distinct.items()}
        messages = [_message(encoded[id(call.queue[-1])], online[n]) for n, call in due.items()]
        for call, pending in zip(due.values(), self._grid.push_messages(messages), strict=True):
            call.pending = pending

    def _receive(self, calls: Mapping[str, _Call]) -> list[tuple[str, Message]]:
        waiting = {call.pending: name for name, call in calls.items() if call.pending}
        replies = self._grid.pull_messages(list(waiting)) if waiting else []
        return [(waiting[reply.metadata.reply_to_message_id], reply) for reply in replies]

    def _handle(
        self,
        name: str,
        call: _Call,
        message: Message,
        kind: type[R],
        accept: Callable[[str, R], bool],
        answers: Answers[R],
    ) -> bool:
        """Act on a reply. Returns whether the site is done with this request."""
        call.pending, call.retry_at, call.cause = None, 0, None
        try:
            reply = message_in(message, m.Reply, name)
        except OtherRelease as error:
            return self._retry(name, call, str(error).rstrip("."))
        except Malformed:
            reply = None
        match reply:
            case m.Failed(cause=cause):
                call.cause, verb = cause, "waiting" if cause in m.AWAITING_A_PERSON else "failing"
                return self._retry(name, call, f"{verb}: {m.CAUSES[cause]}")
            case m.Missing(what=what) if what not in call.supplied and (need := self._supply(what)):
                call.supplied.add(what)
                call.queue.append(need)
                return False
            case m.Done() if len(call.queue) > 1:
                call.queue.pop()
                return False
            case m.Declined(reason=reason):
                answers.declined[name] = reason
                # A roster that is too small is one fact about the run, not one for each site.
                level = logging.INFO if reason == "peers" else logging.WARNING
                self._note(name, f"takes no part: {m.REASONS[reason]}", level)
            case _ if isinstance(reply, kind) and accept(name, reply):
                answers.replies[name] = reply
                self.states[name] = "ready"
            case _:
                self._note(name, "sent a malformed or oversized reply, which was refused")
                return True
        self._seconds_absent[name] = 0
        return True

    def _retry(self, name: str, call: _Call, state: str) -> bool:
        now, pause = time.monotonic(), float(RETRY_SECONDS)
        if call.cause in m.AWAITING_A_PERSON:
            pause = min(max(pause, (now - call.since) / 20), LONGEST_RETRY_SECONDS)
        call.retry_at = now + pause
        self._note(name, state)
        return False

    def _give_up(self, name: str, calls: dict[str, _Call], state: str) -> None:
        log.warning("Going on without %s (%s).", name, state)
        self.states[name] = state
        del calls[name]

    def _note(self, name: str, state: str, level: int = logging.WARNING) -> None:
        if self.states.get(name) != state:
            log.log(level, "%s: %s.", name, state)
        self.states[name] = state


def content_of(data: bytes) -> RecordDict:
    return RecordDict({RECORD: ArrayRecord({RECORD: Array("uint8", (len(data),), "bytes", data)})})


def message_in(message: Message, kind: type[M], sender: str) -> M:
    """The TADA message that Flower's ``message`` carries."""
    try:
        data = message.content.array_records[RECORD][RECORD].data
    except (KeyError, ValueError) as error:
        raise Malformed(sender) from error
    return decode(data, kind, sender)


def _message(data: bytes, node: int) -> Message:
    return Message(content_of(data), node, MessageType.QUERY, ttl=MESSAGE_TTL)
