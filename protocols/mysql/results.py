"""Rows as a result set, without I/O."""

from array import array
from bisect import bisect_right
from collections.abc import Iterator
from functools import lru_cache
from itertools import chain
from typing import Final

from librt.strings import BytesWriter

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
from uniform.protocols.mysql.packets import counted, frame, framed_size, length
from uniform.protocols.mysql.replies import end

_SHORT_ROW_BYTES: Final = 8192
_INTEGER_BOUND: Final = 2**61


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


def one_plain_row(
    text: bytes, columns: tuple[str, ...], binary: bool, status: int, sequence: int
) -> tuple[bytes, int] | None:
    """A shorter way to the commonest result, one row of strings and integers; else None."""
    if len(text) >= _SHORT_ROW_BYTES:
        return None
    record: Fields = from_json(text)
    names = tuple(record)
    if len(columns) > 0 and columns != names:
        return None
    cells = BytesWriter()
    if binary:
        cells.write(bytes(1 + (len(names) + 9) // 8))
    # A bit for each column, set where it holds an integer.
    integers = 0
    for value in record.values():
        integers *= 2
        if isinstance(value, str):
            data = value.encode()
        elif type(value) is int and -_INTEGER_BOUND <= value < _INTEGER_BOUND:
            integers += 1
            if binary:
                cells.write(INTEGER.binary(value))
                continue
            data = b"%d" % value
        else:
            return None
        cells.write(length(len(data)))
        cells.write(data)
    around = _around_one_row(names, integers, status, sequence)
    if around is None:
        return None
    header = (len(cells) | around.row_sequence << 24).to_bytes(4, "little")
    return b"%b%b%b%b" % (around.head, header, cells.getvalue(), around.tail), around.sequence


class _Around:
    """What comes before and after the row of a result that has just one."""

    def __init__(self, head: bytes, row_sequence: int, status: int) -> None:
        self.head, self.row_sequence = head, row_sequence
        self.tail, self.sequence = frame([end(status)], (row_sequence + 1) & 0xFF)


@lru_cache(maxsize=64)
def _around_one_row(
    names: tuple[str, ...], integers: int, status: int, sequence: int
) -> _Around | None:
    width = len(names)
    if not names or column_names(list(names), 1, width)[1]:
        return None
    kinds = tuple([INTEGER if integers >> (width - 1 - at) & 1 else TEXT for at in range(width)])
    head, sequence = _head(names, kinds, status, sequence)
    return _Around(head, sequence, status)


@lru_cache(maxsize=64)
def _head(
    names: tuple[str, ...], kinds: tuple[Kind, ...], status: int, sequence: int
) -> tuple[bytes, int]:
    return frame([length(len(names)), *map(Kind.definition, kinds, names), end(status)], sequence)
