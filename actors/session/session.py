"""The session that every protocol, playbook and console runs its statements through.

Its owner runs one coroutine on `mailbox.task` and awaits each call before the next, so commands
take effect, and are answered, in the order sent.
"""

from collections.abc import Awaitable
from itertools import takewhile
from time import perf_counter
from typing import Final, TypeGuard

from msgspec.structs import replace

from uniform.actors.messages.requests import (
    Append,
    Batch,
    ChangeVisibility,
    CheckPing,
    Finish,
    MoveIn,
    Reserve,
    Unbuffer,
)
from uniform.actors.messages.results import Affected, Outcome, ReceiptStatuses, Result, Rows, Stored
from uniform.actors.messages.route import Route
from uniform.actors.runtime.notes import Level
from uniform.actors.session import reading
from uniform.actors.session.state import SessionState
from uniform.grammar import statements as st
from uniform.grammar.errors import Code, UniformError
from uniform.grammar.statements import Insert, Query, Select, TableStatement

_DEBUG: Final = Level.DEBUG


class Session(SessionState):
    def is_batchable(self, statement: st.Statement) -> TypeGuard[TableStatement]:
        """Whether a statement can go straight to its table, in a batch with its neighbours."""
        if type(statement) is Insert:
            return True
        if type(statement) is Select:
            return not (self._holds_selects or statement.sleep_ms or statement.wait_ms)
        if isinstance(statement, Query):
            return not (statement.sleep_ms or type(statement) is st.Redrive)
        return isinstance(statement, TableStatement) and type(statement) is not st.Explain

    def run_batch(self, statements: list[TableStatement]) -> Awaitable[list[Outcome]]:
        """Run prompt statements on one table. There may be fewer outcomes, but never none."""
        self.warnings = ()
        route = self._routes.get(statements[0].table)
        work: Awaitable[list[Outcome]]
        if not self.grant.is_admin and (refusal := self._cut_to_allowed(statements)):
            return _at_once(refusal)
        if route is not None and route.is_plain:
            work = self.mailbox.apply(route.table, Batch(statements, self.limits))
        else:
            work = self._start_routed(statements, route)
        watched = self._has_target or self._log.level is _DEBUG
        if watched or self.in_transaction or not self.autocommit:
            return self._watch(statements, work)
        return work

    def _cut_to_allowed(self, statements: list[TableStatement]) -> UniformError | None:
        """Drops the first that is not allowed, and all after it. If none is left, says why."""
        for at, statement in enumerate(statements):
            try:
                self.grant.check(statement)
            except UniformError as refusal:
                del statements[at:]
                return None if at else refusal.with_traceback(None)
        return None

    def is_plain(self, table: str) -> bool:
        """Whether no procs stand before the table."""
        route = self._routes.get(table)
        return route is not None and route.is_plain

    def may_keep_waiting(self, table: str) -> bool:
        return not self.is_plain(table) or table in self.context.quota.busy

    async def run_together(self, statements: list[TableStatement]) -> list[Outcome]:
        """Prompt statements on plain tables, with no other client's between them."""
        refusals = [
            None if self.grant.is_admin else self._cut_to_allowed([each]) for each in statements
        ]
        allowed = [each for each, refusal in zip(statements, refusals) if not refusal]
        work = self.mailbox.apply_together(allowed, self.limits)
        outcomes = iter(await self._watch(allowed, work) if allowed else await work)
        return [refusal or next(outcomes) for refusal in refusals]

    async def run(self, statement: TableStatement) -> Result:
        self.check(statement)
        if not self.is_batchable(statement) and isinstance(statement, Query):
            statement = await self._before_query(statement)
        if isinstance(statement, Select) and statement.wait_ms:
            self.mailbox.check_client()
            [outcome] = await self._watch([statement], self._run_routed(statement))
        else:
            [outcome] = await self.run_batch([statement])
        if isinstance(outcome, UniformError):
            raise outcome
        return outcome

    async def wait_for_rows(self, selects: list[Select], seconds: float) -> tuple[str, Rows]:
        """Pop from the first of these tables that has a row, now or within the time."""
        self.mailbox.check_client()
        # A misspelt name is an error even while an earlier table has rows.
        for select in selects:
            self.check(select)
            self.directory.route(select.table)
            self._log.note(Level.DEBUG, self.name, f"SELECT on {select.table}")
        await self._before_query(selects[0])
        return await reading.take(self, selects, seconds)

    async def ping(self) -> None:
        if chain := self.directory.ping:
            await self.ask(chain, CheckPing(""))

    def _start_routed(
        self, statements: list[TableStatement], route: Route | None
    ) -> Awaitable[list[Outcome]]:
        """Pushes still travel together, and so do pops that no proc stands before."""
        kind = type(statements[0])
        if route is not None and not route.is_buffer:
            alike = list(takewhile(lambda each: type(each) is kind, statements))
            if kind is Insert:
                return self.mailbox.apply(
                    route.writes, Batch(alike, self.limits, False, self._request_context())
                )
            if kind is Select and not route.has_read_procs:
                return self.mailbox.apply(route.table, Batch(alike, self.limits))
        return self._run_routed(statements[0])

    async def _run_routed(self, statement: TableStatement) -> list[Outcome]:
        try:
            return [await self._run_one(statement, self.directory.route(statement.table))]
        except UniformError as refusal:
            return [refusal.with_traceback(None)]

    async def _run_one(self, statement: TableStatement, route: Route) -> Result:
        match statement:
            case Select(wait_ms=wait_ms, peek=peek):
                seconds = None if wait_ms is None and not peek else (wait_ms or 0) / 1000
                return (await reading.take(self, [statement], seconds))[1]
            case st.Count() | st.Range() if route.has_read_procs:
                return await reading.look(self, statement)
            case st.Ack() | st.Nack() | st.Extend() | ChangeVisibility():
                # The client names the table that it read, but procs may have led that read on.
                routes = filter(None, map(self._routes.get, route.read_sources))
                results = [await self.ask(each.table, statement) for each in (route, *routes)]
                return _combined(results)
            case Insert():
                raise UniformError(Code.UNSUPPORTED, "only BUFFER_CATCH writes to a buffer")
            case Reserve():
                return await self.ask(route.reads, statement)
            case MoveIn() | Append() | Unbuffer():
                return await self.ask(route.writes, statement)
        return await self.ask(route.table, statement)

    async def _watch(
        self, statements: list[TableStatement], work: Awaitable[list[Outcome]]
    ) -> list[Outcome]:
        started = perf_counter() - self.mailbox.idle_seconds
        outcomes = await work
        self._observe(statements[: len(outcomes)], started + self.mailbox.idle_seconds)
        if self.in_transaction or not self.autocommit:
            self.in_transaction = True
            self.changed_rows |= any(map(_changed_rows, statements, outcomes))
        return outcomes

    async def _before_query(self, query: Query) -> Query:
        # Sleeping first means that a client who gives up meanwhile has taken nothing.
        forced = self.options.force_select_sleep_ms if isinstance(query, Select) else 0
        if query.sleep_ms or forced:
            await self.mailbox.sleep((query.sleep_ms + forced) / 1000)
        if isinstance(query, Select) and query.limit is None:
            return replace(query, limit=self._default_limit)
        return query

    def _observe(self, statements: list[TableStatement], started: float) -> None:
        log, target = self._log, self.options.latency_target_ms
        took = (perf_counter() - started) * 1000
        # Only the kind and the table: values are the client's own business.
        told = [f"{type(each).__name__.upper()} on {each.table}" for each in statements]
        for line in told:
            log.note(Level.DEBUG, self.name, line)
        if 0 <= target < took:
            log.note(Level.ERROR, self.name, f"{told[0]} took {took:.3f} ms; target {target:g} ms")


async def _at_once(outcome: Outcome) -> list[Outcome]:
    return [outcome]


def _combined(results: list[Result]) -> Result:
    if statuses := [each.statuses for each in results if isinstance(each, ReceiptStatuses)]:
        return ReceiptStatuses(list(map(max, zip(*statuses))))
    return Affected(sum(each.count for each in results if isinstance(each, Affected)))


def _changed_rows(statement: TableStatement, result: Outcome) -> bool:
    if isinstance(statement, Select) and isinstance(result, Rows):
        return bool(result.rows) and not statement.peek
    if isinstance(statement, Finish):
        return any(statement.fates)
    return isinstance(result, (Stored, Affected)) and result.count > 0
