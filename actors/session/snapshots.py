"""Gathers a snapshot from the actors, for the compactor and for backups.

Each table gives its rows at a moment of its own. So a snapshot is consistent only together with the
records that are sealed from before `gather_snapshot` is called until after it has returned.
"""

from collections.abc import Callable, Container, Iterable
from typing import TypeVar

from uniform.actors.journal.changes import Change
from uniform.actors.messages.requests import (
    CountReserved,
    RecordChanges,
    TableRequest,
    TakeSnapshot,
)
from uniform.actors.session.state import SessionState
from uniform.actors.shared.queue import Queue
from uniform.grammar.errors import UniformError
from uniform.grammar.formats.buffers import buffer_of

T = TypeVar("T")

_SECONDS_BETWEEN_LOOKS = 0.005


async def gather_snapshot(
    session: SessionState,
    only: Container[str] | None = None,
    cannot_wait: Callable[[], bool] = bool,
) -> list[tuple[int, Iterable[list[Change]]]]:
    """The definitions, and then the rows of each table or of `only` these. A table that is made or
    dropped meanwhile is in the records. Raises OSError, or UniformError if it is interrupted."""
    queues = list(session.directory.queues.values())
    gathered: list[tuple[int, Iterable[list[Change]]]] = [
        (0, session.context.specs.as_changes()),
        # A standby that saw a table dropped would ignore a later one that was given its number.
        (session.directory.last_table, [[]]),
    ]
    for queue in queues:
        gathered.append((queue.number, [[queue.definition]]))
    stores = [each for queue in _dead_letter_tables_first(queues) for each in _stores_of(queue)]
    if session.context.journal.log is None:
        for queue, _, name in stores:
            await _ask(session, queue, RecordChanges(name))
    moves: list[tuple[Queue, CountReserved]] = []
    for queue, number, name in stores:
        is_wanted = only is None or queue.name in only
        if is_wanted and (snapshot := await _ask(session, queue, TakeSnapshot(name))):
            gathered.append((number, snapshot.as_changes()))
            if snapshot.reserved:
                moves.append((queue, CountReserved(name, snapshot.reserved)))
    # Another table may have stored these rows before the first of the records. They are then in
    # the snapshot twice, until their move has ended and its source has recorded that.
    for queue, request in moves:
        while (left := await _ask(session, queue, request)) and left.count and not cannot_wait():
            await session.mailbox.sleep(_SECONDS_BETWEEN_LOOKS)
    return gathered


def _stores_of(queue: Queue) -> list[tuple[Queue, int, str]]:
    buffer = (queue, -queue.number, buffer_of(queue.name))
    return [(queue, queue.number, queue.name)] + [buffer] * bool(queue.options.buffer_size)


def _dead_letter_tables_first(queues: list[Queue]) -> list[Queue]:
    """Or, in an import, waiting dead letters would take the room of the rows that they wait for."""
    left, ordered = {queue.name: queue for queue in queues}, list[Queue]()
    for queue in queues:
        name, path = queue.name, []
        while name in left:
            path.append(left.pop(name))
            name = path[-1].options.dead_letter_table
        ordered += reversed(path)
    return ordered


async def _ask(session: SessionState, queue: Queue, request: TableRequest[T]) -> T | None:
    """None if the table has been dropped."""
    directory = session.directory
    try:
        if directory.queues.get(queue.name) is queue:
            return await session.ask(directory.routes[queue.name].table, request)
    except UniformError:
        if directory.queues.get(queue.name) is queue:
            raise OSError(0, f"table {queue.name} did not give its rows") from None
    return None
