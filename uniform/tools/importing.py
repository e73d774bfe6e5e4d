"""`uniform import`: stores the lines of an export, or pushes plain JSON lines into one table.

Lines go in batches, each sent only once the last has gone in whole. So what has gone in is always
the lines before some line, which a failure names.
"""

import os
import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from stat import S_ISREG
from typing import Any, TextIO

import msgspec

from uniform.actors.rows.exported import MARK, read_line
from uniform.client.blocking import Client, Refused
from uniform.client.wording import counted
from uniform.grammar.errors import Code, UniformError, brief
from uniform.grammar.formats.buffers import buffer_of
from uniform.grammar.limits import LIMITS
from uniform.grammar.values import UNREADABLE_JSON, from_json
from uniform.tools.files import blaming
from uniform.tools.progress import progress

# With its framing, a batch fits in the least --max-request.
_BATCH_BYTES = 48 * 1024
_FRAMING_BYTES = 12
# Files that were joined may each have begun with a byte order mark.
_AROUND_A_LINE = " \t\n\ufeff"
_stored_some = re.compile(r"; the first ([0-9]+) of [0-9]+ rows were stored\Z").search


class _Plain(msgspec.Struct, gc=False):
    """Decoding one checks that a line is a JSON object, and builds nothing that is in it."""

    u_export: Any = msgspec.UNSET


_read_plain = msgspec.json.Decoder(_Plain).decode


class _Stopped(Exception):
    """The lines before this one are good."""

    def __init__(self, number: int, cause: str) -> None:
        self.number, self.cause = number, cause


class _Batch:
    def __init__(self, table: str) -> None:
        self.table, self.size = table, 0
        self.lines: list[bytes] = []
        self.numbers: list[int] = []


def import_rows(
    client: Client, path: Path | None, table: str | None, appends: bool = False, first_line: int = 1
) -> int:
    """From a file, or else from standard input. Says how many rows went in."""
    origin = "<stdin>" if path is None else str(path)
    with blaming(origin):
        given = sys.stdin.fileno() if path is None else path
        file = open(given, encoding="utf-8-sig", errors="surrogateescape", closefd=bool(path))  # noqa: SIM115
        status = os.fstat(file.fileno())
    sender: _Sender
    if table is None:
        sender = _ExportSender(client, appends or first_line > 1)
    else:
        sender = _PlainSender(client, table)
    size = status.st_size if S_ISREG(status.st_mode) else None
    try:
        with file, progress("Importing", size, not file.isatty()) as advance:
            sender.send_all(_batches(file, first_line, sender.table_for, advance))
    except _Stopped as stop:
        advice = f"; go on with --from-line {stop.number}" if sender.count or first_line > 1 else ""
        sys.exit(f"{origin}:{stop.number}: {stop.cause}\n{counted(sender.count)} went in{advice}")
    except (OSError, KeyboardInterrupt) as failure:
        cause = "interrupted" if isinstance(failure, KeyboardInterrupt) else failure.strerror
        sys.exit(f"{client.where}: {cause}\n{counted(sender.count)} went in{sender.doubt()}")
    return sender.count


def _batches(
    file: TextIO, first_line: int, table_for: Callable[[bytes], str], advance: Callable[[int], None]
) -> Iterator[_Batch]:
    """Raises _Stopped, after giving all the lines before the one at fault."""
    batch, number, most, cause = _Batch(""), 1, LIMITS.request_bytes, ""
    try:
        while text := file.readline(most):
            if len(text) == most:
                cause = f"this line is longer than --max-request, which is {most} bytes"
                break
            if number >= first_line and (line := text.strip(_AROUND_A_LINE).encode()):
                table, size = table_for(line), len(line) + _FRAMING_BYTES
                if table != batch.table or batch.size + size > _BATCH_BYTES:
                    if batch.lines:
                        yield batch
                        advance(batch.size - (_FRAMING_BYTES - 1) * len(batch.lines))
                    batch = _Batch(table)
                batch.lines.append(line)
                batch.numbers.append(number)
                batch.size += size
            number += 1
    except UnicodeEncodeError:
        cause = "this is not UTF-8; save the file as UTF-8, uncompressed"
    except UniformError as refusal:
        cause = refusal.cause
    except OSError as failure:
        cause = str(failure.strerror)
    except KeyboardInterrupt:
        cause = "interrupted"
    if batch.lines:
        yield batch
    if cause:
        raise _Stopped(max(number, first_line, *[last + 1 for last in batch.numbers[-1:]]), cause)


def _is_marked(line: bytes) -> bool:
    """Raises UniformError unless it is a JSON object."""
    try:
        return _read_plain(line).u_export is not msgspec.UNSET
    except msgspec.ValidationError:
        cause = "each line must be one JSON object"
    except UNREADABLE_JSON as failure:
        cause = (
            f"each line must be one JSON object: {str(failure).removeprefix('JSON is malformed: ')}"
        )
    raise UniformError(Code.BAD_VALUE, cause)


class _Sender:
    def __init__(self, client: Client) -> None:
        self.count = 0
        self._client = client
        self._unanswered: _Batch | None = None

    def table_for(self, line: bytes) -> str:
        """Raises UniformError if the line is not to be sent."""
        raise NotImplementedError

    def send_all(self, batches: Iterator[_Batch]) -> None:
        """The service stores one batch while the next is being read."""
        try:
            for batch in batches:
                self._await_answer()
                self._send(batch)
        except _Stopped:
            self._await_answer()
            raise
        self._await_answer()

    def doubt(self) -> str:
        if self._unanswered is None:
            return ""
        first, last = self._unanswered.numbers[0], self._unanswered.numbers[-1]
        return f", from before line {first}; lines {first} to {last} may have, and no later one did"

    def _send(self, batch: _Batch) -> None:
        self._unanswered = batch
        self._client.send(self._command_for(batch))

    def _await_answer(self) -> None:
        if batch := self._unanswered:
            count, cause = self._outcome_of(batch)
            self.count, self._unanswered = self.count + count, None
            if cause:
                self._after_refusal(batch, count, cause)

    def _command_for(self, batch: _Batch) -> list[bytes]:
        raise NotImplementedError

    def _outcome_of(self, batch: _Batch) -> tuple[int, str]:
        """How many of its first lines went in, and why the rest did not."""
        raise NotImplementedError

    def _after_refusal(self, batch: _Batch, count: int, cause: str) -> None:
        raise _Stopped(batch.numbers[count], cause)


class _ExportSender(_Sender):
    def __init__(self, client: Client, appends: bool) -> None:
        super().__init__(client)
        self._held: dict[str, int] = {}
        for table in () if appends else client.rows("SHOW TABLES"):
            self._held[table["Name"]] = table["Ready"] + table["Leased"] + table["Delayed"]
            self._held[buffer_of(table["Name"])] = table["Buffered"]

    def table_for(self, line: bytes) -> str:
        try:
            table = read_line(line).table
        except UniformError:
            if _is_marked(line):
                raise
            cause = f"this line has no {MARK}; to push plain JSON lines, name a table with --table"
            raise UniformError(Code.BAD_VALUE, cause) from None
        if held := self._held.get(table):
            cause = f"table '{brief(table)}' has {counted(held)} already, perhaps from this file"
            raise UniformError(Code.EXISTS, f"{cause}; to add to them, give --append")
        return table

    def _command_for(self, batch: _Batch) -> list[bytes]:
        return [b"IMPORT", batch.table.encode(), b"\n".join(batch.lines)]

    def _outcome_of(self, batch: _Batch) -> tuple[int, str]:
        try:
            reply = self._client.receive()
        except Refused as refusal:
            return 0, str(refusal)
        assert isinstance(reply, list)
        outcome = from_json(reply[0])
        return outcome["Rows"], outcome["Error"]


class _PlainSender(_Sender):
    def __init__(self, client: Client, table: str) -> None:
        super().__init__(client)
        self._table = table

    def table_for(self, line: bytes) -> str:
        if _is_marked(line):
            cause = "this is a line of an export, which names its own table; leave out --table"
            raise UniformError(Code.BAD_VALUE, cause)
        return self._table

    def _command_for(self, batch: _Batch) -> list[bytes]:
        return [b"RPUSH", batch.table.encode(errors="surrogateescape"), *batch.lines]

    def _outcome_of(self, batch: _Batch) -> tuple[int, str]:
        try:
            self._client.receive()
        except Refused as refusal:
            # A push is stored whole or not at all, unless procs have sent its rows several ways.
            some = _stored_some(str(refusal))
            return int(some[1]) if some and len(batch.lines) > 1 else 0, str(refusal)
        return len(batch.lines), ""

    def _after_refusal(self, batch: _Batch, count: int, cause: str) -> None:
        """The rest go one by one, to find the line at fault and to store those before it."""
        if len(batch.lines) == 1:
            raise _Stopped(batch.numbers[0], cause)
        for line, number in zip(batch.lines[count:], batch.numbers[count:]):
            single = _Batch(batch.table)
            single.lines, single.numbers = [line], [number]
            self._send(single)
            self._await_answer()
