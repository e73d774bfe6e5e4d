"""Runs a script's statements against what the journal brought back."""

from collections.abc import Iterable
from typing import TypeGuard

from uniform.actors.messages.requests import Declare, ResumeExpiry
from uniform.actors.messages.results import Done, Result
from uniform.actors.session.binding import bound
from uniform.actors.session.execute import execute
from uniform.actors.session.session import Session
from uniform.grammar import statements as st
from uniform.grammar.definitions import Key, Kind
from uniform.grammar.errors import Code, UniformError
from uniform.grammar.formats.buffers import buffer_of, table_in


async def run_planned(session: Session, statement: st.Statement) -> Result:
    """One step of a playbook's plan. It is passed over if its table was dropped live."""
    try:
        result = await execute(session, statement)
    except UniformError as refusal:
        is_ours = Key(Kind.TABLE, table_in(refusal.about or "")) in session.context.specs.playbook
        if refusal.code is not Code.NO_TABLE or isinstance(statement, Declare) or not is_ours:
            raise
        return Done()
    return Done() if isinstance(statement, Declare) else result


class InputRunner:
    """For standard input, whose statements are live ones. As it may be the script that made the
    data folder, its CREATEs take over what they made last time."""

    def __init__(self, session: Session) -> None:
        self._session, self._directory = session, session.context.directory
        # The statements that are yet to give tables their options, of those that were expected.
        self._awaited: list[st.DefinitionStatement] = []

    async def expect(self, statements: Iterable[st.Statement]) -> None:
        """No row expires until these have run, or old options would take what an edit saves."""
        inner = (bound(self._session, st.without_metadata(each)) for each in statements)
        self._awaited = [each for each in inner if _defines_a_table(each)]
        await self._resume_if_ready()

    async def run(self, statement: st.Statement) -> Result:
        statement = bound(self._session, statement)
        inner = st.without_metadata(statement)
        try:
            if isinstance(inner, st.Drop) and self._is_made_again(inner):
                return await self._empty(inner.name)
            return await execute(self._session, _adopting(statement))
        finally:
            if _defines_a_table(inner) and self._awaited:
                del self._awaited[0]
                await self._resume_if_ready()

    def _is_made_again(self, drop: st.Drop) -> bool:
        """Such a table is only emptied, since its procs and workers have been restored with it."""
        is_restored = drop.name in self._directory.restored
        creates = (each.key for each in self._awaited if isinstance(each, st.Create))
        return is_restored and drop.key in creates

    async def _empty(self, table: str) -> Result:
        for name in filter(self._directory.routes.__contains__, (table, buffer_of(table))):
            await execute(self._session, st.Truncate(name))
        return Done()

    async def _resume_if_ready(self) -> None:
        if not self._awaited:
            self._directory.restored.clear()
            await self._session.mailbox.ask_catalog(ResumeExpiry())


def _adopting(statement: st.Statement) -> st.Statement:
    if isinstance(statement, st.WithMetadata):
        return st.WithMetadata(statement.metadata, _adopting(statement.statement))
    return st.Adopt(statement) if isinstance(statement, st.Create) else statement


def _defines_a_table(statement: st.Statement) -> TypeGuard[st.DefinitionStatement]:
    return isinstance(statement, (st.Create, st.Alter)) and statement.kind is Kind.TABLE
