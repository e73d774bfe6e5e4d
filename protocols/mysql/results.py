"""Rows as a result set, without I/O."""

from array import array
from bisect import bisect_right
from collections.abc import Iterator
from functools import lru_cache
from itertools import chain
from typing import Any, Final

from uniform.actors.runtime.time_slice import pieces_of
from uniform.grammar.values import Fields, Value, from_json, to_text
from uniform.protocols.mysql.columns import (
    BLOB,
    INTEGER,
    TEXT,
    Declared,
    Kind,
    as_text,
    cells_of,
    column_names,
    kind_of,
    samples_of,
)
from uniform.protocols.mysql.packets import SHORT_LENGTHS, counted, frame, framed_size, length
from uniform.protocols.mysql.replies import end

_SHORT_ROW_BYTES: Final = 8192


class ResultSet:
    """Uses up the rows, giving packets a few at a time, and empty bytes where it could be paused.
    `sequence` follows them. Even with no rows it has a column, or it would read as OK."""

    def __init__(
        self, rows: list[bytes], binary: bool, status: int, sequence: int, warnings: int = 0
    ) -> None:
        self.sequence, self._ending = sequence, end(status, warnings)
        self._rows, self._binary, self._status = rows, binary, status
        # Where the head ends, and then each row so far.
        self._ends = array("q")

    def rows_before(self, start: int, offset: int) -> int:
        """How many rows are whole before the offset, in a stream where this begins at `start`."""
        return max(bisect_right(self._ends, offset - start) - 1, 0)

    def whole(self) -> Iterator[bytes]:
        """One column, which holds each row exactly as it is."""
        opening = b"\0\0" if self._binary else b""
        ready, self.sequence = _head(("u_row",), (BLOB,), self._status, self.sequence)
        self._ends.append(len(ready))
        for rows in pieces_of(self._rows):
            yield ready
            ready = self._framed_rows([opening + counted(row) for row in rows])
        yield ready + self._framed([self._ending])

    def in_columns(self, names: tuple[str, ...], declared: dict[str, Declared]) -> Iterator[bytes]:
        """Columns and their types come first, yet depend on every row, so rows are read thrice."""
        count, pieces = len(self._rows), []
        seen: dict[str, Value] = dict.fromkeys(declared)
        cells = 0
        for rows in pieces_of(self._rows):
            pieces.append(rows)
            for record in map(from_json, () if names else rows):
                seen.update(record)
                cells += len(record)
            yield b""
        overflows = False
        if not names:
            names, overflows = column_names(list(seen) or ["u_id"], count, cells)
        samples: list[list[Value]] = [[] for _ in names]
        # Rows that no client inserted, or that are older than a declaration, may not fit it.
        typed = {at: declared[name] for at, name in enumerate(names) if name in declared}
        for rows in pieces:
            table = [cells_of(from_json(row), names, overflows) for row in rows]
            samples = [samples_of(chain(old, new)) for old, new in zip(samples, zip(*table))]
            typed = {at: each for at, each in typed.items() if each.fits([r[at] for r in table])}
            yield b""
        kinds = tuple([typed[n].kind if n in typed else kind_of(s) for n, s in enumerate(samples)])
        ready, self.sequence = _head(names, kinds, self._status, self.sequence)
        self._ends.append(len(ready))
        for rows in pieces:
            table = [cells_of(from_json(row), names, overflows) for row in rows]
            for at, each in typed.items():
                for values in table:
                    values[at] = None if values[at] is None else each.sent(values[at])
            ready += self._framed_rows([self._payload(values, kinds) for values in table])
            rows.clear()
            if rows is not pieces[-1]:
                yield ready
                ready = b""
        yield ready + self._framed([self._ending])

    def _payload(self, values: list[Value], kinds: tuple[Kind, ...]) -> bytes:
        for at, value in enumerate(values):
            # Among other types a boolean is spelt out, so that it is not taken for a number.
            if type(value) is bool and kinds[at] in (TEXT, BLOB):
                values[at] = to_text(value)
        if not self._binary:
            return b"".join([as_text(value) for value in values])
        nulls = sum([4 << at for at, value in enumerate(values) if value is None])
        encoded = [kind.binary(value) for kind, value in zip(kinds, values) if value is not None]
        return b"".join([b"\0", nulls.to_bytes((len(values) + 9) // 8, "little"), *encoded])

    def _framed_rows(self, payloads: list[bytes]) -> bytes:
        end = self._ends[-1]
        for payload in payloads:
            end += framed_size(len(payload))
            self._ends.append(end)
        return self._framed(payloads)

    def _framed(self, payloads: list[bytes]) -> bytes:
        data, self.sequence = frame(payloads, self.sequence)
        return data


def one_plain_row(text: bytes, status: int, sequence: int) -> tuple[bytes, int] | None:
    """A shorter way to the commonest result, one row of strings and integers; else None."""
    if len(text) >= _SHORT_ROW_BYTES:
        return None
    record: Fields = from_json(text)
    row = b""
    for value in record.values():
        if type(value) is str:
            data = value.encode()
        elif type(value) is int and value.bit_length() < 64:
            data = b"%d" % value
        else:
            return None
        row += SHORT_LENGTHS[len(data)] + data if len(data) < 0xFB else counted(data)
    around = _around_one_row((*record, *map(type, record.values())), status, sequence)
    if around is None:
        return None
    head, row_sequence, tail, sequence = around
    return head + len(row).to_bytes(3, "little") + row_sequence + row + tail, sequence


@lru_cache(maxsize=64)
def _around_one_row(
    names_then_types: tuple[Any, ...], status: int, sequence: int
) -> tuple[bytes, bytes, bytes, int] | None:
    width = len(names_then_types) // 2
    names, types = names_then_types[:width], names_then_types[width:]
    if not names or column_names(list(names), 1, width)[1]:
        return None
    kinds = tuple([TEXT if each is str else INTEGER for each in types])
    head, sequence = _head(names, kinds, status, sequence)
    return head, bytes([sequence]), *frame([end(status)], (sequence + 1) & 0xFF)


@lru_cache(maxsize=64)
def _head(
    names: tuple[str, ...], kinds: tuple[Kind, ...], status: int, sequence: int
) -> tuple[bytes, int]:
    return frame([length(len(names)), *map(Kind.definition, kinds, names), end(status)], sequence)
