"""What becomes of a statement that names a stream's own table."""

from functools import partial

from uniform.actors.messages import requests, streams
from uniform.actors.messages.lists import DeleteKey, DropTables, FindValue, KeyType, RemoveValue
from uniform.actors.messages.results import Affected, Result, Scalar
from uniform.actors.session import entries
from uniform.actors.session.state import SessionState
from uniform.actors.shared.stream import Stream
from uniform.grammar import statements as st
from uniform.grammar.errors import wrong_type
from uniform.grammar.formats.entries import LEAST_ID

_FOR_LISTS = (st.Insert, st.Range, requests.Append, requests.MoveIn, FindValue, RemoveValue)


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
            return await entries.changing_tables(session, stream, partial(_delete, session, stream))
    if isinstance(statement, _FOR_LISTS) or (
        type(statement) is st.Count and statement.is_of_a_list
    ):
        raise wrong_type()
    return None


async def _delete(session: SessionState, stream: Stream) -> Affected:
    """The tables that an admin has made are only emptied."""
    queues = session.directory.queues
    doomed = [table for table in stream.groups if queues[table].definition.is_on_demand]
    if doomed == stream.groups and queues[stream.name].definition.is_on_demand:
        doomed.append(stream.name)
    await session.mailbox.ask_catalog(DropTables(doomed))
    if stream.name not in doomed:
        await entries.trim_in_turn(session, stream, streams.Trim(0, LEAST_ID, 0), 1)
    return Affected(1)
