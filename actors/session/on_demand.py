"""AutoCreate: a Redis command makes the list or the stream that it needs."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from uniform.actors.messages.lists import CreateOnDemand
from uniform.actors.messages.results import Affected
from uniform.actors.session.state import SessionState
from uniform.grammar.errors import UniformError, wrong_type
from uniform.grammar.options.servers import RedisOptions
from uniform.grammar.values import Fields

T = TypeVar("T")


async def create(session: SessionState, name: str, block: Fields) -> bool:
    """Whether there was no such table. The right to make it must have been checked."""
    options = session.options
    assert isinstance(options, RedisOptions)
    request = CreateOnDemand(name, block, options.max_auto_tables)
    return await session.mailbox.ask_catalog(request) == Affected(1)


async def create_key(session: SessionState, name: str, is_stream: bool) -> None:
    """For a command that was refused only because there was none. Raises UniformError."""
    assert isinstance(session.options, RedisOptions)
    block = session.options.table_block()
    await create(session, name, block | {"Stream": True} if is_stream else block)
    queue = session.directory.queues.get(name)
    if is_stream and queue and not queue.options.stream:
        raise wrong_type()


async def with_key(
    session: SessionState, name: str, is_stream: bool, command: Callable[[], Awaitable[T]]
) -> T:
    """An empty list can be dropped at any time, so only the command itself can tell."""
    while True:
        try:
            return await command()
        except UniformError as refusal:
            if not (session.takes_for_empty(refusal) and refusal.about == name):
                raise
        await create_key(session, name, is_stream)
