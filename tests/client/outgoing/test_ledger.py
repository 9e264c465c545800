import hashlib

import pytest

from tada.runtime.errors import TadaError
from tada_client.outgoing.ledger import LEDGER, Ledger, read_ledger


def append(ledger, message):
    withheld = ('labels of "é\u2028": private',)
    ledger.append(
        message,
        kind="vector",
        round=1,
        description="A part.",
        tensors={"w": (2,)},
        withheld=withheld,
    )


@pytest.fixture
def lines(tmp_path):
    for message in (b"one", b"two", b"three"):
        append(Ledger(tmp_path), message)
    return (tmp_path / LEDGER).read_bytes().splitlines(keepends=True)


def test_an_entry_records_the_size_and_digest_of_its_message(tmp_path, lines):
    last = read_ledger(tmp_path)[-1]
    assert (last.bytes, last.digest) == (5, hashlib.sha256(b"three").hexdigest())


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda a, b, c: [a, b.replace(b"A part", b"No part"), c], "line 2 was changed"),
        (lambda a, b, c: [a, b, c.replace(b'"bytes": 5', b'"bytes": 1')], "line 3 was changed"),
        (lambda a, b, c: [a, c], "line 2 does not follow"),
        (lambda a, b, c: [b, c], "line 1 does not follow"),
        (lambda a, b, c: [a, b], "lost its last lines"),
        (lambda a, b, c: [], "lost its last lines"),
        (lambda a, b, c: [a, b"\xff{\n", b, c], "line 2 is damaged"),
    ],
)
def test_any_edit_breaks_the_chain(tmp_path, lines, edit, message):
    (tmp_path / LEDGER).write_bytes(b"".join(edit(*lines)))
    with pytest.raises(TadaError, match=message):
        read_ledger(tmp_path)


def test_a_line_cut_short_by_a_crash_is_dropped(tmp_path, lines):
    (tmp_path / LEDGER).write_bytes(b"".join(lines) + lines[0][:40])
    assert len(read_ledger(tmp_path)) == 3
    append(Ledger(tmp_path), b"four")
    assert [entry.bytes for entry in read_ledger(tmp_path)] == [3, 3, 5, 4]
