"""`uniform export`: writes a running service's rows as JSON lines, and takes none."""

import os
import signal
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from msgspec import Raw

from uniform.actors.journal.changes import Defined, Held
from uniform.actors.journal.pieces import Piece
from uniform.actors.rows.documents import BARE
from uniform.actors.rows.exported import Line, encode
from uniform.actors.rows.ids import has_joined_its_lane, priority_of
from uniform.actors.rows.stamps import IRREGULAR, WHOLE
from uniform.actors.runtime.files import sync_folder
from uniform.client.blocking import Client
from uniform.grammar.formats.buffers import buffer_of
from uniform.grammar.formats.receipts import LeaseKind, times_in
from uniform.grammar.formats.times import format_timestamp
from uniform.tools.backup_rows import BackupRows, Run
from uniform.tools.files import blaming, create_private, write_all
from uniform.tools.pieces import begin_backup
from uniform.tools.progress import progress

_BYTES_PER_WRITE = 64 * 1024


def export_rows(
    client: Client, path: Path | None, tables: Sequence[str] = (), allows_plaintext: bool = False
) -> int:
    """To a new file, or else to standard output. Says how many rows it wrote."""
    if not allows_plaintext:
        _refuse_to_expose(client, tables)
    count, lines, size = 0, list[bytes](), 0
    with _standard_output() if path is None else _new_file(path) as write:
        total, pieces = begin_backup(client, tables)
        is_in_the_way = path is None and sys.stdout.isatty()
        with progress("Exporting", None if tables else total, not is_in_the_way) as advance:
            rows = BackupRows(_counting(pieces, advance))
            for definition, is_buffer, runs in rows.tables():
                if tables and definition.name not in tables:
                    continue
                speller = _Speller(definition, is_buffer, rows.now, rows.skew)
                for run in runs:
                    lines.append(speller.lines_of(run))
                    count, size = count + len(run[0].payloads), size + len(lines[-1])
                    if size >= _BYTES_PER_WRITE:
                        write(b"".join(lines))
                        lines, size = [], 0
        write(b"".join(lines))
    return count


def _refuse_to_expose(client: Client, tables: Sequence[str]) -> None:
    for proc in client.rows("SHOW PROCS"):
        if proc["Type"] == "ENCRYPT_ON_READ" and (not tables or proc["Src"] in tables):
            cause = f"proc {proc['Name']} encrypts what is read from '{proc['Src']}'"
            advice = "give --plaintext, or name other tables with --table"
            sys.exit(f"{cause}, and an export would have it in the clear; {advice}")


def _counting(pieces: Iterable[Piece], advance: Callable[[int], None]) -> Iterator[Piece]:
    for piece in pieces:
        advance(len(piece[1]))
        yield piece


@contextmanager
def _standard_output() -> Iterator[Callable[[bytes], None]]:
    def write(data: bytes) -> None:
        with blaming("standard output"):
            try:
                write_all(sys.stdout.fileno(), data)
            except BrokenPipeError:
                # As after `| head`: nothing to complain of, and the status of any other filter.
                sys.exit(128 + signal.SIGPIPE)

    yield write


@contextmanager
def _new_file(path: Path) -> Iterator[Callable[[bytes], None]]:
    """It gets its name only once it is whole."""

    def write(data: bytes) -> None:
        with blaming(path):
            write_all(descriptor, data)

    with ExitStack() as stack:
        with blaming(path):
            if os.path.lexists(path):
                sys.exit(f"{path}: this file exists already")
            unfinished = path.with_name(f"{path.name}.{os.getpid()}.unfinished")
            stack.callback(os.close, descriptor := create_private(unfinished))
            stack.callback(unfinished.unlink, missing_ok=True)
        yield write
        with blaming(path):
            os.fsync(descriptor)
            unfinished.rename(path)
            sync_folder(path.parent)


class _Speller:
    """Spells the rows of one table. Their states are those that a restart would give them."""

    def __init__(self, definition: Defined, is_buffer: bool, now: int, skew: int) -> None:
        self._name = buffer_of(definition.name) if is_buffer else definition.name
        self._max_attempts = 0 if is_buffer else definition.options.max_attempts
        self._now, self._skew, self._is_exact = now, skew, definition.options.exact
        # What comes before the document of a row that has no hold, by its priority.
        self._openings: dict[int, bytes] = {}

    def lines_of(self, run: Run) -> bytes:
        extent, hold = run
        documents, priority = extent.documents(), priority_of(extent.first_id)
        # An opaque row's document begins with a space, and so sorts first.
        if self._is_exact and extent.form in (WHOLE, IRREGULAR):
            values = zip(documents, extent.as_pushed(True))
            return b"".join([self._line(each, priority, hold, value) for each, value in values])
        if hold or min(documents).startswith(BARE) or _has_line_breaks(b"".join(documents)):
            return b"".join([self._line(each, priority, hold) for each in documents])
        if priority not in self._openings:
            self._openings[priority] = self._line(b"{}", priority, None).removesuffix(b"{}}\n")
        opening = self._openings[priority]
        return b"%b%b}\n" % (opening, (b"}\n" + opening).join(documents))

    def _line(self, document: bytes, priority: int, hold: Held | None, value: bytes = b"") -> bytes:
        text = document.lstrip()
        line = Line(
            u_export=1,
            table=self._name,
            state="ready",
            priority=priority,
            attempts=0,
            opaque=document.startswith(BARE),
            row=Raw(encode(text.decode()) if _has_line_breaks(text) else text),
        )
        line.pushed = "" if line.opaque else value.decode()
        if hold:
            self._describe(hold, line)
        return encode(line) + b"\n"

    def _describe(self, hold: Held, line: Line) -> None:
        # A worker's lease ends with its process, and does not count.
        is_leased = bool(hold.receipt) and not hold.is_backing_off
        is_workers = is_leased and hold.kind is LeaseKind.WORKER
        is_by_sqs = bool(hold.receipt) and hold.kind is LeaseKind.RECEIVE
        line.attempts = hold.attempts - is_workers
        line.error = hold.error.decode()
        if is_by_sqs:
            line.first_received_at = format_timestamp(times_in(hold.receipt)[0])
        if not has_joined_its_lane(hold.row_id):
            line.state = "delayed"
        # Consumers are not exported, so nobody could claim an entry that stayed pending.
        elif hold.due > self._now and not (is_workers or hold.kind is LeaseKind.GROUP):
            line.state = "leased" if is_leased else "retrying"
        else:
            if 0 < self._max_attempts <= line.attempts and not is_by_sqs:
                line.state = "exhausted"
            return
        line.until = format_timestamp(hold.due + self._skew)


def _has_line_breaks(text: bytes) -> bool:
    return b"\n" in text or b"\r" in text
