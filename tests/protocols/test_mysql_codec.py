import struct
from contextlib import suppress
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.wire import login, packet
from uniform.grammar.errors import UniformError
from uniform.protocols.mysql.handshake import read_change_user, read_login
from uniform.protocols.mysql.packets import FULL_PACKET, Cursor, PacketReader, counted, frame
from uniform.protocols.mysql.parameters import Parameters


def payloads(data, size):
    reader, found = PacketReader(), []
    for at in range(0, len(data), size):
        reader.pending += data[at : at + size]
        while (payload := reader.next(0, 4 * FULL_PACKET)) is not None:
            found.append(payload)
    return found


@given(st.lists(st.binary(max_size=300), max_size=4))
def test_whole_byte_by_byte_and_with_trailing_bytes(sent):
    data = b"".join(map(packet, sent))
    assert payloads(data, 1) == payloads(data, 9999) == payloads(data + b"\x05\0\0\0a", 1) == sent


@pytest.mark.parametrize("size", [FULL_PACKET - 1, FULL_PACKET, FULL_PACKET + 1, 2 * FULL_PACKET])
def test_a_long_payload_spans_packets(size):
    data, sequence = frame([b"x" * size], 0)
    assert sequence == 1 + size // FULL_PACKET
    assert payloads(data + packet(b"next"), 65_521) == [b"x" * size, b"next"]


@pytest.mark.parametrize(("data", "cause"), [(b"GET ", "out of order"), (b"\0\0\x01\0", "at most")])
def test_a_bad_header_is_refused_before_its_payload(data, cause):
    reader = PacketReader()
    reader.pending += data
    with pytest.raises(UniformError, match=cause):
        reader.next(0, 1000)


@pytest.mark.parametrize("size", [0, 250, 251, 65_535, 65_536, 2**24])
def test_counted_strings_round_trip(size):
    assert Cursor(counted(b"x" * size) + b"more").counted() == b"x" * size


def test_a_length_past_the_packet_is_refused():
    with pytest.raises(UniformError, match="middle of a field"):
        Cursor(b"\xfe" + b"\xff" * 8).counted()


def test_a_login_cut_inside_its_fields_is_refused():
    whole = login(proof=b"abc")
    assert read_login(whole).user == "me"
    for size in range(whole.index(b"abc") + 3):
        with pytest.raises(UniformError, match="Protocol error"):
            read_login(whole[:size])


@pytest.mark.parametrize(
    ("kind", "data", "value"),
    [
        (1, b"\xff", -1),
        (0x8001, b"\xff", 255),
        (0x8008, b"\xff" * 8, 2**64 - 1),
        (4, struct.pack("<f", 0.1), Decimal("0.1")),
        (5, struct.pack("<d", 3), 3),
        (246, b"\x041.50", Decimal("1.50")),
        (10, b"\x04\xe8\x07\x01\x02", "2024-01-02"),
        (12, b"\x0b\xe8\x07\x01\x02\x03\x04\x05\x06\0\0\0", "2024-01-02 03:04:05.000006"),
        (11, b"\x08\x01\x01\0\0\0\x02\x03\x04", "-26:03:04"),
        (253, b"\x02\xc3\xa9", "é"),
    ],
)
def test_parameters_are_read_also_when_their_types_are_not_sent_again(kind, data, value):
    parameters = Parameters(1)
    assert parameters.read(Cursor(b"\0\x01" + struct.pack("<H", kind) + data)) == [value]
    assert parameters.read(Cursor(b"\0\0" + data)) == [value]
    assert parameters.read(Cursor(b"\x01\0")) == [None]


@given(st.sampled_from([*range(17), 246, 253]), st.binary(max_size=40))
def test_garbage_is_read_or_refused_and_never_crashes(kind, garbage):
    readers = [
        lambda: read_login(login()[:32] + garbage),
        lambda: read_change_user(garbage),
        lambda: Parameters(1).read(Cursor(b"\0\x01%c\0%b" % (kind, garbage))),
    ]
    for read in readers:
        with suppress(UniformError):
            assert read() is not None
