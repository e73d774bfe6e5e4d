"""Adds, reads and removes a stream's entries, in whichever of its tables they are."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Final, TypeVar

from uniform.actors.messages import streams as msg
from uniform.actors.messages.adds import Adds, NewIds
from uniform.actors.messages.envelopes import Batch, Outcomes
from uniform.actors.messages.results import Affected, Rows, Scalar, result_in
from uniform.actors.messages.runs import Batchable, Counts, Pushes, commands_in
from uniform.actors.rows.documents import split_label
from uniform.actors.rows.intake import admit
from uniform.actors.runtime.task import WAKEUP
from uniform.actors.runtime.time_slice import ROWS_PER_SLICE
from uniform.actors.session import reading
from uniform.actors.session.commit import apply_together
from uniform.actors.session.one_record import in_one_record
from uniform.actors.session.open_transaction import Write
from uniform.actors.session.state import SessionState
from uniform.actors.shared.stream import Stream
from uniform.grammar import statements as st
from uniform.grammar.errors import Code, UniformError, no_such
from uniform.grammar.formats.entries import (
    GREATEST_ID,
    GREATEST_PART,
    LEAST_ID,
    EntryId,
    entry_id,
    id_beside,
    parts_of,
    payloads_for,
    spell_id,
)

T = TypeVar("T")

_TOO_LOW: Final = "The ID specified in XADD is equal or smaller than the target stream top item"
_RUN_OUT: Final = "The stream has exhausted the last possible ID, unable to add more items"


def changing(
    session: SessionState, stream: Stream, work: Callable[[], Awaitable[T]]
) -> Awaitable[T]:
    """One session at a time changes a stream. What it changes in several tables is one record."""
    groups = stream.groups
    if not groups or (len(groups) == 1 and session.directory.routes[groups[0]].is_plain):
        return _in_turn(session, stream, work)
    return changing_tables(session, stream, work)


def changing_tables(
    session: SessionState, stream: Stream, work: Callable[[], Awaitable[T]]
) -> Awaitable[T]:
    """As `changing`, for work that is sure to touch several."""
    tables = {stream.name, *stream.groups}
    return in_one_record(session, tables, lambda: _in_turn(session, stream, work))


async def _in_turn(session: SessionState, stream: Stream, work: Callable[[], Awaitable[T]]) -> T:
    mailbox, writers = session.mailbox, stream.writers
    writers.append(mailbox.task)
    if len(writers) > 1:
        while writers[0] is not mailbox.task:
            await WAKEUP
        # The last writer has woken this one, and would otherwise still be on the stack.
        await mailbox.calls.yield_turn(mailbox.task)
    try:
        if session.directory.streams.get(stream.name) is not stream:
            raise no_such("Stream", stream.name, ())
        return await work()
    finally:
        session.depend_on_rows()
        writers.popleft()
        if writers:
            writers[0].wake()


def _record_cursor(session: SessionState, stream: Stream) -> None:
    if queue := session.directory.queues.get(stream.name):
        session.context.journal.append(queue.number, [stream.cursor()])


# Adding


def adds_in(statements: list[Batchable]) -> list[msg.AddEntry | Adds]:
    """The XADDs at the start of the list that ask for the same trimming, or for none."""
    adds: list[msg.AddEntry | Adds] = []
    for each in statements:
        if not (isinstance(each, Adds) or type(each) is msg.AddEntry):
            break
        if adds and _add_in(each).trim != _add_in(adds[0]).trim:
            break
        adds.append(each)
    return adds


def _add_in(adds: msg.AddEntry | Adds) -> msg.AddEntry:
    return adds.add if isinstance(adds, Adds) else adds


async def add(session: SessionState, stream: Stream, adds: list[msg.AddEntry | Adds]) -> Outcomes:
    try:
        ids = await changing(session, stream, lambda: _add(session, stream, adds))
    except UniformError as refusal:
        return [refusal.with_traceback(None)]
    outcomes: Outcomes = []
    at = 0
    for each in adds:
        if isinstance(each, Adds):
            outcomes.append(NewIds(ids[at : at + each.size]))
        else:
            own = ids[at]
            outcomes.append(Scalar("id", own.decode()) if isinstance(own, bytes) else own)
        at += commands_in(each)
    return outcomes


class _NewEntries:
    """Those that some XADDs are to store."""

    def __init__(self, stream: Stream, has_procs: bool, wall: int) -> None:
        # For each XADD, its id as spelt or its refusal.
        self.answers: list[bytes | UniformError] = []
        # For each that has an id: its position among the answers, that id, and its row.
        self.positions: list[int] = []
        self.ids: list[EntryId] = []
        self.payloads: list[bytes] = []
        self._name, self._last = stream.name, stream.last_id
        self._has_procs, self._wall = has_procs, wall

    def add(self, add: msg.AddEntry, values: list[bytes]) -> None:
        words, ms, counter = add.words, add.ms, add.counter
        spelt: list[bytes] = []
        try:
            if self._has_procs and len(set(words[::2])) < len(words) // 2:
                cause = "a field is repeated, and a group's procs would see only the first"
                raise UniformError(Code.BAD_VALUE, cause)
            for _ in values:
                self._last = _id_after(self._last, ms, counter, self._wall)
                self.positions.append(len(self.answers))
                self.ids.append(self._last)
                spelt.append(spell_id(self._last))
                self.answers.append(spelt[-1])
        except UniformError as refusal:
            self.answers += [refusal.with_traceback(None)] * (len(values) - len(spelt))
        self.payloads += payloads_for(self._name, spelt, words, values[: len(spelt)])


async def _add(
    session: SessionState, stream: Stream, adds: list[msg.AddEntry | Adds]
) -> list[bytes | UniformError]:
    tables = stream.groups or [stream.name]
    has_procs = any([session.directory.routes[table].procs for table in tables])
    new = _NewEntries(stream, has_procs, session.context.clock.wall_ms())
    for each in adds:
        new.add(_add_in(each), each.values if isinstance(each, Adds) else each.words[-1:])
    store = _store_in_one if len(tables) == 1 else _store_in_all
    refusals = await store(session, tables, new.payloads) if new.payloads else []
    if _note_stored(stream, new, refusals):
        _record_cursor(session, stream)
        if (how := _add_in(adds[0]).trim) is not None:
            # The entries are stored, and the next XADD will trim again.
            with suppress(UniformError):
                await trim_in_turn(session, stream, how, len(refusals))
    return new.answers


def _note_stored(stream: Stream, new: _NewEntries, refusals: list[UniformError | None]) -> bool:
    """Says whether any was."""
    last = LEAST_ID
    for at, refusal in enumerate(refusals):
        if refusal is None:
            last, stream.added = new.ids[at], stream.added + 1
        else:
            new.answers[new.positions[at]] = refusal
    stream.last_id = max(last, stream.last_id)
    return last != LEAST_ID


def _id_after(last: EntryId, ms: int, counter: int, wall: int) -> EntryId:
    """A negative part is ours to choose."""
    if last == GREATEST_ID:
        raise UniformError(Code.BAD_VALUE, _RUN_OUT)
    last_ms, last_counter = parts_of(last)
    if ms < 0 and wall > last_ms:
        return entry_id(wall, 0)
    if (ms < 0 or (counter < 0 and ms == last_ms)) and last_counter != GREATEST_PART:
        return entry_id(last_ms, last_counter + 1)
    entry = entry_id(last_ms + 1 if ms < 0 else ms, max(counter, 0))
    if entry <= last:
        raise UniformError(Code.BAD_VALUE, _TOO_LOW)
    return entry


async def _store_in_one(
    session: SessionState, tables: list[str], payloads: list[bytes]
) -> list[UniformError | None]:
    refusals: list[UniformError | None] = []
    while len(refusals) < len(payloads):
        route = session.directory.routes.get(tables[0])
        if route is None:
            return refusals + [_group_has_gone()] * (len(payloads) - len(refusals))
        batch = Batch([Pushes(tables[0], payloads[len(refusals) :])])
        batch.context = None if route.writes is route.table else session.request_context()
        for outcome in await session.mailbox.apply(route.writes, batch):
            for each in outcome.counts if isinstance(outcome, Counts) else [outcome]:
                refusals.append(None if isinstance(each, int) else _refusal_in(each))
    return refusals


async def _store_in_all(
    session: SessionState, tables: list[str], payloads: list[bytes]
) -> list[UniformError | None]:
    try:
        rows = admit(payloads, session.context.uuids, session.context.clock.wall_ms())
        await apply_together(session, [Write(t, rows, session.metadata, False) for t in tables], [])
    except UniformError as refusal:
        if len(payloads) == 1:
            return [_refusal_in(refusal)]
    else:
        return [None] * len(payloads)
    return [(await _store_in_all(session, tables, [payload]))[0] for payload in payloads]


def _refusal_in(outcome: object) -> UniformError | None:
    if not isinstance(outcome, UniformError):
        return None
    return _group_has_gone() if outcome.code is Code.NO_TABLE else outcome.with_traceback(None)


def _group_has_gone() -> UniformError:
    return UniformError(Code.IN_USE, "a table of the stream was dropped just now; try again")


# Reading


async def read_range(session: SessionState, stream: Stream, wanted: msg.ReadRange) -> Rows:
    first, last, size = wanted.first, wanted.last, 0
    rows: list[bytes] = []
    while len(rows) < wanted.most:
        most = min(wanted.most - len(rows), ROWS_PER_SLICE)
        ids = stream.between(first, last, most, wanted.is_reversed)
        rows += (more := await _fetch_from_any(session, stream, ids))
        size += sum(map(len, more))
        if no_room := session.context.quota.refusal_of_more(size):
            raise UniformError(no_room.code, "Out of memory: ask for fewer entries, with COUNT")
        if len(ids) < most or ids[-1] == (first if wanted.is_reversed else last):
            break
        if wanted.is_reversed:
            last = id_beside(ids[-1], -1)
        else:
            first = id_beside(ids[-1], 1)
    session.depend_on_rows()
    return Rows(rows)


async def _fetch_from_any(session: SessionState, stream: Stream, ids: list[EntryId]) -> list[bytes]:
    found: dict[bytes, bytes] = {}
    routes, lacking = session.directory.routes, ids
    # A group's procs may have changed its copy.
    for table in sorted([stream.name, *stream.groups], key=lambda name: len(routes[name].procs)):
        held = stream.rows.get(table, {})
        if its_own := [entry for entry in lacking if entry in held]:
            found |= {split_label(row)[0]: row for row in await fetch(session, table, its_own)}
            lacking = [entry for entry in lacking if spell_id(entry) not in found]
    return [found[spelt] for spelt in map(spell_id, ids) if spelt in found]


async def fetch(session: SessionState, table: str, ids: list[EntryId]) -> list[bytes]:
    """Those of the entries that the table still has, as its read procs give them."""
    look = st.Select(table, peek=True, as_pushed=True, entries=st.EntryRead(ids=tuple(ids)))
    return (await reading.take(session, [look], 0))[1].rows if ids else []


# Removing


async def delete(session: SessionState, stream: Stream, ids: list[EntryId]) -> Affected:
    async def work() -> Affected:
        removed = await remove(session, stream, ids)
        if removed:
            stream.last_deleted = max(stream.last_deleted, *removed)
            _record_cursor(session, stream)
        return Affected(len(removed))

    # An XDEL often follows the only group's XACK, which has removed the entries already.
    if len(ids) <= ROWS_PER_SLICE and not any([stream.has(entry) for entry in ids]):
        session.depend_on_rows()
        return Affected(0)
    return await changing(session, stream, work)


async def trim(session: SessionState, stream: Stream, how: msg.Trim) -> Affected:
    return Affected(await changing(session, stream, lambda: trim_in_turn(session, stream, how, 1)))


async def trim_in_turn(session: SessionState, stream: Stream, how: msg.Trim, times: int) -> int:
    if how.length < 0 and how.least_id == LEAST_ID:
        return 0
    last = id_beside(how.least_id, -1) if how.length < 0 else GREATEST_ID
    excess = stream.ids.size - max(how.length, 0)
    excess, count = min(excess, times * how.most) if how.most else excess, 0
    while count < excess:
        ids = stream.between(LEAST_ID, last, min(excess - count, ROWS_PER_SLICE), False)
        if not (removed := await remove(session, stream, ids)):
            break
        count += len(removed)
    return count


async def remove(session: SessionState, stream: Stream, ids: list[EntryId]) -> list[EntryId]:
    """From every table. Gives those that one had, and that none has now."""
    by_table: dict[str, list[EntryId]] = {}
    held: list[EntryId] = []
    for entry in dict.fromkeys(ids):
        await session.mailbox.step()
        tables = stream.holders_of(entry)
        held += [entry] if tables else []
        for table in tables:
            by_table.setdefault(table, []).append(entry)
    routes = session.directory.routes
    batches = [
        (routes[table].table, Batch([msg.RemoveEntries(table, stream.name, own)]))
        for table, own in by_table.items()
        if table in routes
    ]
    for outcomes in await session.mailbox.apply_at_once(batches):
        result_in(outcomes[0])
    return [entry for entry in held if not stream.has(entry)]
