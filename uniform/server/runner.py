"""Runs a script's statements against the tables that the journal brought back."""

from collections import Counter
from collections.abc import Iterable

from uniform.actors.messages.requests import ResumeExpiry
from uniform.actors.messages.results import Done, Result
from uniform.actors.session.binding import bound
from uniform.actors.session.execute import execute
from uniform.actors.session.session import Session
from uniform.grammar import statements as st
from uniform.grammar.errors import UniformError


class PlaybookRunner:
    def __init__(self, session: Session, is_playbook: bool) -> None:
        self._session, self._is_playbook = session, is_playbook
        self._directory = session.context.directory
        # For each table, how many more statements are to give it its options.
        self._awaited: Counter[str] = Counter()

    async def expect(self, statements: Iterable[st.Statement]) -> None:
        """A table is spared until its first CREATE, and the ALTERs that come with no SLEEP between.

        Old options would otherwise take the rows that an edit was meant to save."""
        seen: Counter[str] = Counter()
        created: set[str] = set()
        settled: set[str] = set()
        has_slept = False
        for statement in (bound(self._session, st.without_metadata(each)) for each in statements):
            if isinstance(statement, st.Pause):
                has_slept, settled = True, set(created)
            elif isinstance(statement, (st.CreateTable, st.AlterTable)):
                seen[name := statement.name] += 1
                created |= {name} if isinstance(statement, st.CreateTable) else set()
                if not has_slept or (name in created and name not in settled):
                    self._awaited[name] = seen[name]
        # Asked even if there is nothing to say, so that restored tables are listed by the answer.
        free = sorted(self._directory.awaiting_options - self._awaited.keys())
        await self._session.mailbox.ask_catalog(ResumeExpiry(free))

    async def run(self, statement: st.Statement) -> Result:
        statement = bound(self._session, statement)
        inner, restored = st.without_metadata(statement), self._directory.restored
        if self._is_playbook and isinstance(inner, st.Insert) and inner.table in restored:
            return Done()
        if isinstance(inner, (st.CreateTable, st.CreateIndex)):
            statement = st.Adopt(inner)
        try:
            result = await execute(self._session, statement)
        except UniformError:
            # Only standard input goes on after a failure.
            if not self._is_playbook:
                await self._note_run(inner)
            raise
        await self._note_run(inner)
        if isinstance(inner, st.Truncate) or (isinstance(inner, st.Delete) and _deletes_all(inner)):
            restored.discard(inner.table)
        return result

    async def _note_run(self, statement: st.Statement) -> None:
        if isinstance(statement, (st.CreateTable, st.AlterTable)):
            self._awaited[statement.name] -= 1
            if (
                self._awaited[statement.name] == 0
                and statement.name in self._directory.awaiting_options
            ):
                await self._session.mailbox.ask_catalog(ResumeExpiry([statement.name]))


def _deletes_all(delete: st.Delete) -> bool:
    return delete.where is None and delete.limit is None and not delete.offset
