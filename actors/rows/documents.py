"""What a pushed value becomes: a JSON object, checked and stamped, that stays bytes.

A value that is not a JSON object is kept in `u_body`. Its row starts with a space, which JSON
ignores and which tells a Redis pop to hand back the original bytes.
"""

import re
from base64 import b64decode, b64encode
from functools import lru_cache
from typing import Final, TypeAlias

import msgspec
from msgspec.structs import replace

from uniform.actors.rows.entries import PRIORITIES, USUAL_PRIORITY
from uniform.actors.rows.records import Placed
from uniform.actors.runtime.ids import uuids
from uniform.grammar.errors import Code, UniformError
from uniform.grammar.expressions import Column
from uniform.grammar.formats.patches import merged
from uniform.grammar.formats.times import format_timestamp, parse_timestamp
from uniform.grammar.limits import LIMITS
from uniform.grammar.predicates import read_column
from uniform.grammar.values import (
    Fields,
    Value,
    duration_ms,
    from_json,
    is_base64,
    to_json,
    whole_number,
)

BARE: Final = b" "
_BARE_OPENING: Final = BARE + b'{"u_body":"'
_OPEN: Final = ord("{")
_CLOSE: Final = ord("}")

_RESERVED: Final = frozenset(
    ("u_id", "u_created_at", "u_body", "u_priority", "u_run_at", "u_delay_ms", "MessageGroupId")
)
_has_none_reserved: Final = _RESERVED.isdisjoint
# One first letter makes this quick. It also finds MessageGroupId, and names spelt with escapes.
_may_be_placed = re.compile(rb"u(?:_priority|_run_at|_delay_ms|pId|00)").search

# A busy server stamps dozens of rows in each millisecond.
stamp = lru_cache(maxsize=1)(format_timestamp)


Admitted: TypeAlias = bytes | Placed


class Intake:
    def __init__(self) -> None:
        self._uuids = uuids()
        self._now, self._ending = -1, b""

    def admit(self, values: list[bytes], now: int) -> list[Admitted]:
        if now != self._now:
            self._now = now
            self._ending = b'","u_created_at":"%b"}' % format_timestamp(now).encode()
        rows: list[Admitted] = []
        for value in values:
            if len(value) > LIMITS.row_bytes:
                cause = (
                    f"a row may have at most {LIMITS.row_bytes} bytes; this one has {len(value)}"
                )
                raise UniformError(Code.TOO_LARGE, cause)
            text = value if value and value[0] == _OPEN and value[-1] == _CLOSE else value.strip()
            fields = _parse_object(value) if text and text[0] == _OPEN else None
            if fields is None:
                opening = b'%b%b"' % (_BARE_OPENING, b64encode(value))
            elif not fields:
                rows.append(b'{"u_id":"%b%b' % (next(self._uuids), self._ending))
                continue
            elif _has_none_reserved(fields):
                opening = text[:-1]
            else:
                # A bare value that comes from another table, stamped already, stays one.
                mark = (
                    BARE
                    if value.startswith(_BARE_OPENING) and fields["u_body"] is not None
                    else b""
                )
                rows.append(self._complete(mark, text, fields, now))
                continue
            rows.append(b'%b,"u_id":"%b%b' % (opening, next(self._uuids), self._ending))
        return rows

    def _complete(self, mark: bytes, text: bytes, fields: Fields, now: int) -> Placed:
        """Check the reserved columns that were given, and fill in the others."""
        added: Fields = {}
        if fields.get("u_id") is None:
            added["u_id"] = next(self._uuids).decode()
        if fields.get("u_created_at") is None:
            added["u_created_at"] = format_timestamp(now)
        else:
            parse_timestamp(fields["u_created_at"], "u_created_at")
        if fields.get("u_body") is not None and not is_base64(fields["u_body"]):
            raise UniformError(Code.BAD_VALUE, "u_body must be valid base64", "u_body")
        row = with_columns(text, added) if added else mark + text
        return _placed(row, fields, _due(fields, now))


def place(row: bytes, now: int) -> Admitted:
    """Where a row goes that was admitted before, and may have been patched since."""
    if not _may_be_placed(row):
        return row
    fields = from_json(row)
    return _placed(row, fields, _due(fields, now))


def place_transient(rows: list[bytes], now: int) -> list[Admitted]:
    placed = [
        p if isinstance(p := place(row, now), Placed) else Placed(p, USUAL_PRIORITY) for row in rows
    ]
    return [replace(each, is_transient=True) for each in placed]


def readmit(row: bytes) -> Placed:
    """A row from another table keeps its priority. Any delay that it had is long over."""
    return _placed(row, from_json(row), 0)


def _placed(row: bytes, fields: Fields, due: int) -> Placed:
    return Placed(row, _priority(fields), due, "MessageGroupId" in fields)


def _priority(fields: Fields) -> int:
    given = fields.get("u_priority")
    if given is None:
        return USUAL_PRIORITY
    return whole_number(given, "u_priority", PRIORITIES[0], PRIORITIES[-1])


def _due(fields: Fields, now: int) -> int:
    """0 if the row names no time."""
    run_at, delay = fields.get("u_run_at"), fields.get("u_delay_ms")
    if run_at is None:
        return 0 if delay is None else now + duration_ms(delay, "u_delay_ms")
    if delay is not None:
        raise UniformError(Code.BAD_VALUE, "give u_run_at or u_delay_ms, not both", "u_delay_ms")
    return parse_timestamp(run_at, "u_run_at")


def _parse_object(value: bytes) -> Fields | None:
    try:
        fields: Fields = from_json(value)
    except (msgspec.ValidationError, ArithmeticError):
        raise UniformError(Code.BAD_VALUE, "a number in the row is too large to read") from None
    except RecursionError:
        raise _too_deep() from None
    except ValueError:
        return None
    if len(value) > 2 * LIMITS.nesting and value.count(b"{") + value.count(b"[") > LIMITS.nesting:
        _check_nesting(fields)
    return fields


def _check_nesting(fields: Fields) -> None:
    level: list[Fields | list[Value]] = [fields]
    for _ in range(LIMITS.nesting):
        groups = [each.values() if isinstance(each, dict) else each for each in level]
        level = [each for group in groups for each in group if isinstance(each, (dict, list))]
    if level:
        raise _too_deep()


def _too_deep() -> UniformError:
    return UniformError(Code.TOO_LARGE, f"a row may nest at most {LIMITS.nesting} deep")


_has_lease_columns = re.compile(rb'"u_(?:receipt|attempt)"').search
_lease_columns = re.compile(rb',"u_receipt":"([^"]+)","u_attempt":([0-9]+)\}').fullmatch
_split_columns = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


def with_columns(row: bytes, added: Fields) -> bytes:
    """The row with these columns set, and every other value spelt as it was."""
    return _rebuilt(row, {**_split_columns(row), **added})


def with_patch(row: bytes, patch: Fields) -> bytes:
    columns: dict[str, object] = {**_split_columns(row)}
    for name, change in patch.items():
        if change is None:
            columns.pop(name, None)
        else:
            old = columns.get(name) if isinstance(change, dict) else None
            columns[name] = merged(
                from_json(bytes(old)) if isinstance(old, msgspec.Raw) else None, change
            )
    return _rebuilt(row if "u_body" in columns else b"", columns)


def without_columns(row: bytes, *names: str) -> bytes:
    return _rebuilt(row, {k: v for k, v in _split_columns(row).items() if k not in names})


def without_delay(row: bytes) -> bytes:
    """For a row that moves on. It has served its delay, and need not serve it again."""
    return without_columns(row, "u_delay_ms") if b"u_delay_ms" in row else row


def _rebuilt(row: bytes, columns: object) -> bytes:
    return (BARE if row.startswith(BARE) else b"") + to_json(columns)


def as_leased(row: bytes, receipt: bytes, attempt: int) -> bytes:
    if _has_lease_columns(row):
        return with_columns(row, {"u_receipt": receipt.decode(), "u_attempt": attempt})
    return b'%b,"u_receipt":"%b","u_attempt":%d}' % (row[:-1], receipt, attempt)


def split_lease(leased: bytes) -> tuple[bytes, bytes, int]:
    """The row, the receipt and the attempt that `as_leased` put together."""
    cut = leased.rfind(b',"u_receipt":"')
    if tail := _lease_columns(leased, cut):
        return leased[:cut] + b"}", tail[1], int(tail[2])
    fields = from_json(leased)
    row = without_columns(leased, "u_receipt", "u_attempt")
    return row, fields["u_receipt"].encode(), fields["u_attempt"]


def project(row: bytes, columns: tuple[tuple[str, Column], ...]) -> bytes:
    fields, cells, size = from_json(row), {}, 0
    for label, column in columns:
        cells[label] = cell = msgspec.Raw(to_json(read_column(column, fields)))
        if (size := size + len(cell)) > LIMITS.request_bytes:
            raise UniformError(
                Code.TOO_LARGE, f"a row's columns come to over {LIMITS.request_bytes} bytes"
            )
    projected = to_json(cells)
    # What came out of JSON text was never checked, and a protocol must not fail on a popped row.
    check_readable(projected)
    return projected


def check_readable(row: bytes) -> None:
    """Raises if the row is past the limits on nesting or numbers."""
    _parse_object(row)


def as_pushed(row: bytes) -> bytes:
    """What a Redis pop returns."""
    return b64decode(from_json(row)["u_body"]) if row[:1] == BARE else row
