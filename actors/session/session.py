"""The session that every protocol, playbook and console runs its statements through.

Its owner runs one coroutine on `mailbox.task` and awaits each call before the next, so commands
take effect, and are answered, in the order sent.
"""

from collections.abc import Awaitable
from itertools import takewhile
from time import perf_counter
from typing import Any, Final, TypeGuard, TypeVar, cast

from msgspec.structs import replace

from uniform.actors.messages import requests as msg
from uniform.actors.messages.envelopes import Batch, Outcomes, Wait
from uniform.actors.messages.lists import DeleteKey, FindValue, RemoveValue
from uniform.actors.messages.results import (
    Affected,
    Outcome,
    ReceiptStatuses,
    Result,
    Rows,
    Stored,
    result_in,
)
from uniform.actors.messages.route import Route
from uniform.actors.messages.runs import (
    Batchable,
    Counts,
    Popped,
    Pops,
    Pushes,
    Run,
    commands_answered,
    commands_in,
    first_command,
)
from uniform.actors.messages.streams import ClaimEntries
from uniform.actors.runtime.notes import Level
from uniform.actors.session import entries, reading, streams
from uniform.actors.session.binding import bound
from uniform.actors.session.declared_columns import conformed
from uniform.actors.session.named_columns import warnings_about
from uniform.actors.session.state import SessionState
from uniform.grammar import statements as st
from uniform.grammar.errors import Code, UniformError
from uniform.grammar.formats.table_names import DottedName
from uniform.grammar.statements import Insert, Query, Select, TableStatement

T = TypeVar("T")

_DEBUG: Final = Level.DEBUG
# The session has work of its own to do for these.
_NOT_BATCHED: Final = (
    *(st.Explain, st.InsertIgnore, st.InsertComputed, msg.Import),
    *(st.Redrive, st.Update),
)
# By type, since an `isinstance` that fails is slow.
_BATCHED: Final[dict[type, bool]] = {}
_INSERT: Final[type] = Insert
_SELECT: Final[type] = Select


class Session(SessionState):
    def is_batchable(self, statement: Run | st.Statement) -> TypeGuard[Batchable]:
        """Whether a statement can go straight to its table, in a batch with its neighbours."""
        if self.transaction is not None or self.is_read_only or self.grant.only_peeks:
            return False
        if isinstance(statement, Run):
            return self.zone is None and not (self.delays_selects and isinstance(statement, Pops))
        kind = type(statement)
        if kind is _INSERT:
            return True
        if kind is _SELECT:
            select: Any = statement
            return not (self.delays_selects or select.sleep_ms or select.wait_ms)
        if (is_batched := _BATCHED.get(kind)) is None:
            is_batched = issubclass(kind, TableStatement) and not issubclass(kind, _NOT_BATCHED)
            _BATCHED[kind] = is_batched
        return is_batched and not (issubclass(kind, Query) and cast(Query, statement).sleep_ms)

    def run_batch(
        self, statements: list[Batchable], stops_at_refusal: bool = False
    ) -> Awaitable[Outcomes]:
        """Batchable statements on one table. The outcomes answer at least the first command.
        Only a table that `is_plain` can stop at a refusal."""
        self.warnings = ()
        self.depend_on_definitions()
        first = statements[0]
        if isinstance(first, Run) and self.zone is None:
            table = first.table
        else:
            if self.zone is not None or type(first.table) is DottedName:
                statements = self._bind_batch(statements)
            table = statements[0].table
        route = self._routes.get(table)
        work: Awaitable[Outcomes]
        is_free = self.grant.is_admin and not self.is_read_only
        if not is_free and (refusal := self.cut_to_allowed(statements)):
            return _at_once([refusal] * commands_in(statements[0]))
        if self._declaring and table in self._declaring:
            try:
                statements = [self._as_declared(statements[0])]
            except UniformError as misfit:
                return _at_once([misfit.with_traceback(None)])
        if route is not None and route.is_plain:
            batch = Batch(statements, self.limits)
            batch.stops_at_refusal = stops_at_refusal
            work = self.mailbox.apply(route.table, batch)
        else:
            work = self._start_routed(statements, route)
        return self.watch(statements, work) if self._watches(statements[-1]) else work

    def _watches(self, last: Batchable) -> bool:
        return (
            self._has_target
            or self._log.level is _DEBUG
            or self.in_transaction
            or not self.autocommit
            or (type(last) is Select and len(last.needs_one_of) > 0)
        )

    def _as_declared(self, first: Batchable) -> Batchable:
        """Of a run of pushes only the first, since each may be refused on its own."""
        if isinstance(first, (Insert, Pushes)):
            return conformed(self, cast(Insert, first_command(first)))
        return first if isinstance(first, Run) else bound(self, first)

    def bind(self, statement: TableStatement) -> TableStatement:
        """As `bound`, but quick for a statement that leaves nothing to the session."""
        is_open = self.zone is not None or type(statement.table) is DottedName
        return bound(self, statement) if is_open else statement

    def _bind_batch(self, statements: list[Batchable]) -> list[Batchable]:
        """As many as still name one table."""
        batch: list[Batchable] = []
        for statement in statements:
            statement = statement if isinstance(statement, Run) else self.bind(statement)
            if batch and statement.table != batch[0].table:
                break
            batch.append(statement)
        return batch

    def cut_to_allowed(self, statements: list[Batchable]) -> UniformError | None:
        """Drops all from the first that is not allowed. If that is the very first, says why."""
        for at, statement in enumerate(statements):
            try:
                self.check(first_command(statement))
            except UniformError as refusal:
                del statements[at or 1 :]
                return None if at else refusal.with_traceback(None)
        return None

    def is_plain(self, table: str) -> bool:
        """Whether neither procs nor declared columns stand before the table."""
        route = self._routes.get(table)
        return route is not None and route.is_plain and table not in self._declaring

    def may_keep_waiting(self, table: str) -> bool:
        return not self.is_plain(table) or table in self.context.activity.busy_tables

    async def run(self, statement: TableStatement) -> Result:
        """Raises UniformError for a refusal."""
        self.depend_on_definitions()
        self.check(statement)
        if not self.is_batchable(statement) and isinstance(statement, Query):
            statement = await self._before_query(statement)
        if isinstance(statement, Select) and statement.wait_ms:
            self.warnings, work = (), self._run_routed(statement)
            outcomes = await (self.watch([statement], work) if self._watches(statement) else work)
        else:
            outcomes = await self.run_batch([statement])
        return result_in(outcomes[0])

    async def request(self, request: msg.TableRequest[T]) -> T:
        """Through the procs of the table that it names. Raises UniformError for a refusal."""
        return cast(T, result_in((await self.run_batch([request]))[0]))

    async def select(self, select: Select) -> Rows:
        return cast(Rows, await self.run(select))

    async def wait_for_rows(self, selects: list[Select], seconds: float) -> tuple[str, Rows]:
        """Pop from the first of these tables that has a row, now or within the time."""
        self.depend_on_definitions()
        # A misspelt name is an error even while an earlier table has rows.
        for select in selects:
            self.check_even_if_missing(select)
            if self._log.level is _DEBUG:
                self._log.note(_DEBUG, self.name, f"SELECT on {select.table}")
        if self.delays_selects or selects[0].sleep_ms:
            await self._before_query(selects[0])
        if len(selects) == 1:
            return await self.take(selects[0], seconds)
        self.mailbox.check_client()
        return await reading.take(self, selects, seconds)

    async def take(
        self, select: Select, seconds: float, is_indexed: bool = False
    ) -> tuple[str, Rows]:
        """As `reading.take`. But a plain table is asked at once to wait, since it will give any
        row that it has already. That needs a search that is sure to be short."""
        mailbox, clock = self.mailbox, self.context.clock
        wait = Wait(mailbox.number, select, self.limits)
        route = self._routes.get(wait.table)
        is_short = is_indexed or (wait.wants_head and select.limit != 0)
        is_plain = is_short and route is not None and route.is_plain
        if is_plain and seconds > 0 and self.may_wait and self._journal.refusal is None:
            began = clock.seconds()
            try:
                woken = await mailbox.wait_for_rows([wait], seconds, [self.grant, wait.table])
            except UniformError as refusal:
                if refusal.code is not Code.NO_TABLE:
                    raise
                woken = None
            if woken is not None:
                return woken
            seconds = max(seconds - (clock.seconds() - began), 0.0)
        mailbox.check_client()
        return await reading.take(self, [select], seconds)

    async def ping(self) -> None:
        if chain := self.directory.ping:
            await self.ask(chain, msg.CheckPing(""))

    async def watch(self, statements: list[Batchable], work: Awaitable[Outcomes]) -> Outcomes:
        """For the log, for warnings, and for the status flags of a client's transaction."""
        started = perf_counter() - self.mailbox.idle_seconds
        outcomes = await work
        last = outcomes[-1]
        self.warnings = warnings_about(last) if isinstance(last, Rows) else ()
        commands = [first_command(each) for each in statements for _ in range(commands_in(each))]
        answered = sum([commands_answered(each) for each in outcomes])
        self._observe(commands[:answered], started + self.mailbox.idle_seconds)
        if self.in_transaction or not self.autocommit:
            self.in_transaction = True
            for outcome in outcomes:
                self.changed_rows |= _changed_rows(commands[0], outcome)
                del commands[: commands_answered(outcome)]
        return outcomes

    def _start_routed(
        self, statements: list[Batchable], route: Route | None
    ) -> Awaitable[Outcomes]:
        """Pushes still travel together, and so do pops that no proc stands before."""
        if route is not None and route.is_stream:
            if adds := entries.adds_in(statements):
                return entries.add(self, self.directory.streams[statements[0].table], adds)
        elif route is not None and not route.is_buffer:
            if pushes := list(takewhile(_is_push, statements)):
                batch = Batch(pushes, self.limits, self.request_context())
                return self.mailbox.apply(route.writes, batch)
            if not route.has_read_procs and (pops := list(takewhile(_is_pop, statements))):
                return self.mailbox.apply(route.table, Batch(pops, self.limits))
        return self._run_routed(first_command(statements[0]))

    async def _run_routed(self, statement: TableStatement) -> Outcomes:
        try:
            return [await self._run_one(statement, self.directory.route(statement.table))]
        except UniformError as refusal:
            return [refusal.with_traceback(None)]

    async def _run_one(self, statement: TableStatement, route: Route) -> Result:
        if route.is_stream and (result := await streams.run(self, statement)) is not None:
            return result
        if route.has_read_procs and isinstance(statement, (FindValue, RemoveValue, DeleteKey)):
            cause = f"the read procs of '{statement.table}' stand between its rows and their values"
            raise UniformError(Code.UNSUPPORTED, f"{cause}; use DELETE, or a lease and ACK")
        if isinstance(statement, Select):
            if statement.wait_ms:
                return (await self.take(statement, statement.wait_ms / 1000))[1]
            seconds = None if statement.wait_ms is None and not statement.peek else 0.0
            return (await reading.take(self, [statement], seconds))[1]
        if isinstance(statement, (st.Count, st.Range)) and route.has_read_procs:
            return await reading.look(self, statement)
        if isinstance(statement, (st.Ack, st.Nack, st.Extend, msg.ChangeVisibility)):
            # The client names the table that it read, but procs may have led that read on.
            results: list[Result] = []
            for each in self.directory.read_from(statement.table).values():
                results.append(await self.run_at(each.table, statement))
            return _combined(results)
        if isinstance(statement, Insert):
            raise UniformError(Code.UNSUPPORTED, "only BUFFER_CATCH writes to a buffer")
        if isinstance(statement, msg.Reserve) and not isinstance(statement.wanted, list):
            return await self.run_at(route.reads, statement)
        if isinstance(statement, ClaimEntries) or (
            isinstance(statement, st.Delete) and statement.where is not None
        ):
            return await self.run_at(route.reads, statement)
        is_write = isinstance(statement, (msg.MoveIn, msg.Append))
        return await self.run_at(route.writes if is_write else route.table, statement)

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


async def _at_once(outcomes: Outcomes) -> Outcomes:
    return outcomes


def _is_push(statement: Batchable) -> bool:
    return isinstance(statement, (Insert, Pushes))


def _is_pop(statement: Batchable) -> bool:
    return isinstance(statement, (Select, Pops))


def _combined(results: list[Result]) -> Result:
    if statuses := [each.statuses for each in results if isinstance(each, ReceiptStatuses)]:
        return ReceiptStatuses(list(map(max, zip(*statuses))))
    return Affected(sum(each.count for each in results if isinstance(each, Affected)))


def _changed_rows(statement: TableStatement, result: Outcome) -> bool:
    if isinstance(statement, Select) and isinstance(result, (Popped, Rows)):
        return bool(result.rows) and not statement.peek
    if isinstance(statement, msg.Finish):
        return any([fate is not msg.Fate.RETURNED for fate in statement.fates])
    if isinstance(result, Counts):
        return any([type(count) is int and count > 0 for count in result.counts])
    return isinstance(result, (Stored, Affected)) and result.count > 0
