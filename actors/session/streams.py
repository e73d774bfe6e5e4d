"""What becomes of a statement that names a stream's own table."""

from functools import partial
from itertools import takewhile

from uniform.actors.messages import requests, streams
from uniform.actors.messages.lists import DeleteKey, FindValue, KeyType, RemoveValue
from uniform.actors.messages.results import Affected, Result, Scalar
from uniform.actors.messages.runs import Batchable
from uniform.actors.session import entries
from uniform.actors.session.one_record import in_one_record
from uniform.actors.session.state import SessionState
from uniform.actors.shared.stream import Stream
from uniform.grammar import statements as st
from uniform.grammar.definitions import Kind
from uniform.grammar.errors import wrong_type
from uniform.grammar.formats.entries import LEAST_ID

_FOR_LISTS = (st.Insert, st.Range, requests.Append, requests.MoveIn, FindValue, RemoveValue)


def adds_in(statements: list[Batchable]) -> list[streams.AddEntry]:
    """Those at the start that can be stored together."""
    first = statements[0]
    if not isinstance(first, streams.AddEntry):
        return []
    alike = takewhile(lambda s: type(s) is streams.AddEntry and s.trim == first.trim, statements)
    return [each for each in alike if isinstance(each, streams.AddEntry)]


async def run(session: SessionState, statement: st.TableStatement) -> Result | None:
    """None for a statement that is about the table's own rows."""
    stream = session.directory.streams[statement.table]
    match statement:
        case streams.CountEntries():
            session.depend_on_rows()
            return Scalar("length", stream.ids.size)
        case streams.ReadRange():
            return await entries.read_range(session, stream, statement)
        case streams.DeleteEntries(_, ids):
            return await entries.delete(session, stream, ids)
        case streams.TrimStream(_, trim):
            return await entries.trim(session, stream, trim)
        case KeyType():
            return Scalar("type", "stream")
        case DeleteKey():
            return await in_one_record(session, partial(_delete, session, stream))
    if isinstance(statement, _FOR_LISTS) or (
        type(statement) is st.Count and statement.is_of_a_list
    ):
        raise wrong_type()
    return None


async def _delete(session: SessionState, stream: Stream) -> Affected:
    """The tables that an admin has made are only emptied."""
    await entries.changing(session, stream, partial(_drop_tables, session, stream))
    if stream.name in session.directory.streams:
        await entries.trim(session, stream, streams.Trim(0, LEAST_ID, 0))
    return Affected(1)


async def _drop_tables(session: SessionState, stream: Stream) -> None:
    for table in [*stream.groups, stream.name]:
        queue = session.directory.queues.get(table)
        is_needed = table == stream.name and stream.groups
        if queue and queue.definition.is_on_demand and not is_needed:
            await session.mailbox.ask_catalog(st.Drop(Kind.TABLE, table))
