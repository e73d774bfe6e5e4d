"""A row's stamp is its `u_id` and `u_created_at`. They are kept beside its payload, and spliced in
when a document is wanted. A row's form says how."""

import re
from base64 import b64decode
from functools import lru_cache
from typing import Final

from librt.base64 import b64encode

from uniform.actors.rows.documents import BARE, BARE_OPENING, as_pushed, split_columns, with_columns
from uniform.actors.rows.reserved import NONE_RESERVED, given, read_reserved
from uniform.actors.runtime.ids import UUID_CHARS, read_uuid, spell_uuids
from uniform.grammar.errors import UniformError
from uniform.grammar.formats.times import format_timestamp, parse_timestamp
from uniform.grammar.values import Fields, is_base64

# The forms. With a positive one, the stamp goes that many bytes before the end of the payload.
# A JSON object, whose stamp goes before its closing brace.
OBJECT: Final = 1
# The payload has a stamp of its own, and is its document.
WHOLE: Final = 0
# Not a JSON object.
RAW: Final = -1
# A JSON object that is empty, has space around it, or has part of a stamp.
IRREGULAR: Final = -2
HIGHEST_FORM: Final = 2**15

_ID_OPENING: Final = b',"u_id":"'
_stamp_at: Final = re.compile(
    rb',"u_id":"([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})","u_created_at":"([^"]{24})"'
).match


class _Times:
    """Rows that lie together were mostly created in the same second, or the same millisecond."""

    def __init__(self) -> None:
        self._ms = self._second = -1
        self._start = self._column = b""
        self._fractions = [b'%03dZ"' % ms for ms in range(1000)]

    def column(self, ms: int) -> bytes:
        if ms != self._ms:
            if ms // 1000 != self._second:
                self._second = ms // 1000
                self._start = b'","u_created_at":"' + format_timestamp(ms).encode()[:-4]
            self._ms, self._column = ms, self._start + self._fractions[ms % 1000]
        return self._column


_TIMES: Final = _Times()
_SAMPLE_TIME: Final = _TIMES.column(0)


def documents(payloads: list[bytes], form: int, uuids: bytes, created_at: int) -> list[bytes]:
    if form == WHOLE:
        return payloads
    ids, time = spell_uuids(uuids), _TIMES.column(created_at)
    made: list[bytes] = []
    at = 0
    for payload in payloads:
        uuid = ids[at : at + UUID_CHARS]
        at += UUID_CHARS
        if form > 0:
            cut = len(payload) - form
            ending = b"}" if form == OBJECT else payload[cut:]
            made.append(b'%b,"u_id":"%b%b%b' % (payload[:cut], uuid, time, ending))
        elif form == RAW:
            body: bytes = b64encode(payload)
            made.append(b'%b%b","u_id":"%b%b}' % (BARE_OPENING, body, uuid, time))
        else:
            made.append(_completed(payload, uuid, time))
    return made


def _completed(payload: bytes, uuid: bytes, time: bytes) -> bytes:
    text, reserved = payload.strip(), read_reserved(payload)
    if reserved == NONE_RESERVED:
        opening = text[:-1] + _ID_OPENING if split_columns(text) else b'{"u_id":"'
        return b"".join([opening, uuid, time, b"}"])
    added: Fields = {}
    if given(reserved.u_id) is None:
        added["u_id"] = uuid.decode()
    if given(reserved.u_created_at) is None:
        added["u_created_at"] = time[-25:-1].decode()
    if added:
        return with_columns(text, added)
    # A bare value that comes from another table, stamped already, stays one.
    is_bare = payload.startswith(BARE_OPENING) and given(reserved.u_body) is not None
    return BARE + text if is_bare else text


def exact(payload: bytes, form: int) -> bytes:
    """The value without a stamp. Once procs have changed an opaque one, it lies in `u_body`."""
    return as_pushed(payload) if form >= WHOLE else payload


def form_of(payload: bytes) -> int:
    """The simplest form that gives this JSON object the document that IRREGULAR would."""
    uuid, time = b"0" * UUID_CHARS, _SAMPLE_TIME
    document = _completed(payload, uuid, time)
    if document == payload:
        return WHOLE
    is_spliced = document == b"".join([payload[:-1], _ID_OPENING, uuid, time, b"}"])
    return OBJECT if is_spliced else IRREGULAR


def unstamped(document: bytes) -> tuple[bytes, int, bytes, int]:
    """The payload, form, UUID and time that give back exactly this document in the least memory."""
    cut = document.rfind(_ID_OPENING)
    stamp = _stamp_at(document, cut)
    created_at = _canonical_time(stamp[2]) if stamp else -1
    ending = document[stamp.end() :] if stamp else b""
    # With another closing brace after it, the stamp might be that of a nested object.
    if not stamp or created_at < 0 or ending.count(b"}") != 1 or len(ending) > HIGHEST_FORM:
        return document, WHOLE, bytes(16), 0
    opening, uuid = document[:cut], read_uuid(stamp[1])
    if len(ending) == 1 and opening.startswith(BARE_OPENING):
        body = opening[len(BARE_OPENING) : -1]
        if is_base64(body.decode()) and b64encode(value := b64decode(body)) == body:
            return value, RAW, uuid, created_at
    return opening + ending, len(ending), uuid, created_at


@lru_cache(maxsize=1)
def _canonical_time(text: bytes) -> int:
    """Negative unless it is spelt as Uniform spells times."""
    try:
        ms = parse_timestamp(text.decode(), "u_created_at")
    except UniformError:
        return -1
    return ms if 0 <= ms < 2**42 and format_timestamp(ms).encode() == text else -1
