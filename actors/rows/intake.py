"""Checks pushed values, without building what is in them, and reads their reserved columns."""

import re
from typing import Final

from msgspec import UNSET

from uniform.actors.rows.checks import is_surely_readable, nests_too_deep, parse_object
from uniform.actors.rows.documents import SPACE
from uniform.actors.rows.ids import PRIORITIES, USUAL_PRIORITY
from uniform.actors.rows.malformed import BYTE_ORDER_MARKS, check_reserved_names
from uniform.actors.rows.reserved import (
    NONE_RESERVED,
    Reserved,
    given,
    read_reserved,
    reserved_columns,
)
from uniform.actors.rows.row import USUAL, Placement, Row
from uniform.actors.rows.stamps import IRREGULAR, OBJECT, RAW, form_of
from uniform.actors.runtime.ids import UuidSupply
from uniform.grammar.errors import Code, UniformError
from uniform.grammar.formats.times import parse_timestamp, spelt_as_time
from uniform.grammar.limits import LIMITS
from uniform.grammar.values import (
    UNREADABLE_JSON,
    check_decoded_size,
    duration_ms,
    is_base64,
    whole_number,
)

_OPEN: Final = ord("{")
_CLOSE: Final = ord("}")
_QUOTE: Final = ord('"')
# No byte order mark begins with a lower byte.
_LEAST_MARK: Final = 0xEF
_reserved_columns: Final = reserved_columns
# One first letter makes this quick. It also finds MessageGroupId, and names spelt with escapes.
_may_be_placed: Final = re.compile(rb"u(?:_priority|_run_at|_delay_ms|pId|00)").search


def common_form(values: list[bytes]) -> int:
    """OBJECT or RAW, if all the values are of that form and none has a reserved column. They can
    then be stored as they are. Otherwise IRREGULAR, and `admit` must look at each."""
    objects = 0
    most = LIMITS.row_bytes
    for value in values:
        size = len(value)
        if size > most:
            return IRREGULAR
        if size == 0 or (value[0] != _OPEN and value[0] > SPACE):
            if size and value[0] >= _LEAST_MARK and value.startswith(BYTE_ORDER_MARKS):
                return IRREGULAR
            continue
        if size < 2 or value[0] != _OPEN or value[1] != _QUOTE or value[size - 1] != _CLOSE:
            return IRREGULAR
        try:
            check_decoded_size(value)
            if _reserved_columns(value) or nests_too_deep(value):
                return IRREGULAR
        except UNREADABLE_JSON:
            return IRREGULAR
        objects += 1
    if objects == 0:
        return RAW
    return OBJECT if objects == len(values) and is_surely_readable(b"".join(values)) else IRREGULAR


def admit(values: list[bytes], uuids: UuidSupply, wall: int) -> list[Row]:
    """Stamped rows. Raises UniformError if any value is refused."""
    return admit_as_they_are(values, uuids, wall) or [
        _admit_one(value, uuids.take(1), wall) for value in values
    ]


def admit_as_they_are(values: list[bytes], uuids: UuidSupply, wall: int) -> list[Row]:
    """Stamped rows if the values have a common form, and otherwise none. It refuses nothing."""
    try:
        form = common_form(values)
    except UniformError:
        return []
    if form == IRREGULAR:
        return []
    return [Row(value, form, uuids.take(1), wall, USUAL) for value in values]


def _admit_one(value: bytes, uuid: bytes, wall: int) -> Row:
    if len(value) > LIMITS.row_bytes:
        cause = f"a row may have at most {LIMITS.row_bytes} bytes; this one has {len(value)}"
        raise UniformError(Code.TOO_LARGE, cause)
    reserved = _reserved_in(value) if value.lstrip().startswith(b"{") else None
    if reserved is None:
        check_reserved_names(value)
        return Row(value, RAW, uuid, wall, USUAL)
    if given(reserved.u_created_at) is not None:
        parse_timestamp(reserved.u_created_at, "u_created_at")
    if given(reserved.u_body) is not None and not is_base64(reserved.u_body):
        raise UniformError(Code.BAD_VALUE, "u_body must be valid base64", "u_body")
    return Row(value, form_of(value), uuid, wall, _placement(reserved))


def check_stored(document: bytes, is_opaque: bool) -> bool:
    """Raises UniformError unless a table could have stored it. Says whether it names a group.

    This asks less than a push does, as a worker's Query can store a row with any columns."""
    if len(document) > LIMITS.stored_bytes:
        cause = f"a stored row may have {LIMITS.stored_bytes} bytes; this one has {len(document)}"
        raise UniformError(Code.TOO_LARGE, cause)
    reserved = _reserved_in(document) if document.startswith(b"{") else None
    if reserved is None:
        raise UniformError(Code.BAD_VALUE, "the row must be a JSON object")
    if is_opaque and not is_base64(given(reserved.u_body)):
        raise UniformError(Code.BAD_VALUE, "an opaque row must have a u_body, in base64")
    return reserved.MessageGroupId is not UNSET


def _reserved_in(value: bytes) -> Reserved | None:
    """None if it is not JSON."""
    check_decoded_size(value)
    try:
        reserved = read_reserved(value)
    except UNREADABLE_JSON:
        return None if parse_object(value) is None else read_reserved(value)
    if is_surely_readable(value) and not nests_too_deep(value):
        return reserved
    return None if parse_object(value) is None else reserved


def placement_of(row: Row) -> Placement:
    """Raises UniformError, as procs may have patched the row since it was admitted."""
    if row.placement is not None:
        return row.placement
    if row.form == RAW or not _may_be_placed(row.payload):
        return USUAL
    return _placement(read_reserved(row.payload))


def placement_when_moved(row: Row) -> Placement:
    """A row from another table keeps its priority. Any delay that it had is long over."""
    reserved = NONE_RESERVED if row.form == RAW else read_reserved(row.payload)
    return Placement(_priority(reserved), 0, None, reserved.MessageGroupId is not UNSET)


def _placement(reserved: Reserved) -> Placement:
    if reserved == NONE_RESERVED:
        return USUAL
    run_at, delay = given(reserved.u_run_at), given(reserved.u_delay_ms)
    if run_at is not None and delay is not None:
        raise UniformError(Code.BAD_VALUE, "give u_run_at or u_delay_ms, not both", "u_delay_ms")
    delay_ms = None if delay is None else duration_ms(delay, "u_delay_ms")
    run_at = spelt_as_time("u_run_at", run_at)
    moment = None if run_at is None else parse_timestamp(run_at, "u_run_at")
    return Placement(_priority(reserved), delay_ms, moment, reserved.MessageGroupId is not UNSET)


def _priority(reserved: Reserved) -> int:
    if given(reserved.u_priority) is None:
        return USUAL_PRIORITY
    return whole_number(reserved.u_priority, "u_priority", PRIORITIES[0], PRIORITIES[-1])
