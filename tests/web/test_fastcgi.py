"""What nginx never sends."""

import struct
from base64 import b64decode

import pytest

from tests.support.process import read_to_end
from tests.support.wire import read_exactly
from uniform.protocols.fastcgi.codec import Responder

BEGIN, ABORT, END, PARAMS, STDIN, STDOUT, GET_VALUES, VALUES, UNKNOWN = 1, 2, 3, 4, 5, 6, 9, 10, 11
PAIRS = b"\x0e\x04REQUEST_METHODPOST" + b"\x06\x80\0\x01\0HTTP_X" + b"x" * 256 + b"\x04\x01u_idx"


def record(kind, content=b"", number=1, padding=3):
    return struct.pack(">BBHHBx", 1, kind, number, len(content), padding) + content + bytes(padding)


def begin(keep=True, number=1, role=1):
    return record(BEGIN, struct.pack(">HB5x", role, keep), number)


def request(keep=True, pairs=PAIRS):
    """With a parameter and the body each split across records."""
    params = record(PARAMS, pairs[:21]) + record(PARAMS, pairs[21:]) + record(PARAMS)
    return begin(keep) + params + record(STDIN, b"bo") + record(STDIN, b"dy") + record(STDIN)


def read_record(connection):
    _, kind, number, size, padding = struct.unpack(">BBHHBx", read_exactly(connection, 8))
    return kind, number, read_exactly(connection, size + padding)[:size]


def read_output(connection):
    output = b""
    while (found := read_record(connection))[0] == STDOUT:
        output += found[2]
    assert found == (END, 1, bytes(8))
    return output


@pytest.mark.parametrize("size", [1, 9999])
@pytest.mark.parametrize("trailing", [b"", b"\x01\x09\0"])
def test_whole_byte_by_byte_and_with_trailing_bytes(size, trailing):
    responder, data = Responder(), request() + trailing
    assert b"".join(responder.feed(data[at : at + size]) for at in range(0, len(data), size)) == b""
    taken = responder.request
    assert (taken.is_ready, taken.body) == (True, b"body")
    assert taken.params == [("REQUEST_METHOD", "POST"), ("HTTP_X", "x" * 256), ("u_id", "x")]


def test_the_connection_is_kept_only_if_that_was_asked(fastcgi):
    connection = fastcgi.server.socket(fastcgi.port)
    connection.sendall(request(keep=True) + request(keep=False))
    assert [read_output(connection)[:11] for _ in range(2)] == [b"Status: 202"] * 2
    assert read_to_end(connection) == b""
    row = fastcgi.take()
    assert (b64decode(row["u_body"]), row["X"], len(row["u_id"])) == (b"body", "x" * 256, 36)


def test_management_records_and_other_requests_are_answered_while_one_waits(fastcgi):
    fastcgi.mix()
    connection = fastcgi.server.socket(fastcgi.port)
    connection.sendall(begin(role=2) + request())
    waiting = fastcgi.take()
    question = record(GET_VALUES, b"\x0f\0FCGI_MPXS_CONNS\x01\0?", number=0)
    connection.sendall(question + record(77, number=0) + begin(number=2))
    assert [read_record(connection) for _ in range(4)] == [
        (END, 1, b"\0\0\0\0\x03\0\0\0"),
        (VALUES, 0, b"\x0f\x01FCGI_MPXS_CONNS0"),
        (UNKNOWN, 0, b"M" + bytes(7)),
        (END, 2, b"\0\0\0\0\x01\0\0\0"),
    ]
    fastcgi.reply(waiting, b"x" * 100_000, status="500")
    output = read_output(connection)
    assert (output.lower().count(b"status:"), output.endswith(b"\r\n\r\n" + b"x" * 100_000)) == (
        1,
        True,
    )


def test_an_abort_withdraws_the_request_and_keeps_the_connection(fastcgi):
    fastcgi.mix()
    connection = fastcgi.server.socket(fastcgi.port)
    connection.sendall(request())
    fastcgi.server.await_waiters(fastcgi.replies, 1)
    connection.sendall(record(ABORT))
    assert (read_output(connection), fastcgi.depths()) == (b"", [0, 0])
    connection.sendall(request())
    fastcgi.reply(fastcgi.take(), b"again")
    assert read_output(connection).endswith(b"again")


@pytest.mark.parametrize(
    ("data", "status"),
    [
        (request(pairs=PAIRS[:-1]), 400),
        (request(pairs=PAIRS + b"\x0e\x01CONTENT_LENGTH9"), 400),
        (begin() + record(STDIN), 400),
        (begin() + record(PARAMS, b"x" * 60_000) * 3, 431),
    ],
    ids=["a cut parameter", "a short body", "out of order", "endless parameters"],
)
def test_a_bad_request_is_refused_and_queues_nothing(fastcgi, data, status):
    connection = fastcgi.server.socket(fastcgi.port)
    connection.sendall(data)
    assert (read_output(connection)[:11], fastcgi.depths()) == (b"Status: %d" % status, [0, 0])


def test_what_is_not_fastcgi_is_hung_up_on(fastcgi):
    connection = fastcgi.server.socket(fastcgi.port)
    connection.sendall(b"GET / HTTP/1.1\r\n\r\n")
    assert read_to_end(connection) == b""
