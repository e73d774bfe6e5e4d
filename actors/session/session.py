"""The session that every protocol, playbook and console runs its statements through.

Its owner runs one coroutine on `link.task` and awaits each call before the next, so commands take
effect, and are answered, in the order sent.
"""

from collections.abc import Awaitable, Callable
from time import perf_counter
from typing import TypeGuard

from msgspec.structs import replace

from uniform.actors.database import Database
from uniform.actors.messages import UNBOUNDED, Batch, Bounds, Level, Settle
from uniform.actors.results import Affected, Outcome, Result, Rows, Stored
from uniform.actors.session.link import Link
from uniform.actors.session.variables import NO_LIMIT
from uniform.grammar import statements as st
from uniform.grammar.errors import UniformError
from uniform.grammar.options import ServerOptions
from uniform.grammar.values import Fields, Value

_DEBUG = Level.DEBUG


class Session:
    def __init__(
        self, database: Database, name: str, client_is_there: Callable[[], bool] = lambda: True
    ) -> None:
        self.database = database
        self.link = Link(database, client_is_there)
        self.name = name
        self.user = ""
        self.schema = "uniform"
        self.quit = self._abandoned = False
        self.may_wait = True
        self.options = ServerOptions()
        self.reset()

    def reset(self) -> None:
        self.metadata: Fields = {}
        self.warnings: tuple[tuple[int, str], ...] = ()
        self.in_transaction = self.changed_rows = False
        self.set_variables({})

    def configure(self, options: ServerOptions) -> None:
        self.options = options
        self.set_variables(self.variables)

    def abandon(self) -> None:
        """The client has gone. What it sent is still stored, but its pops are refused."""
        self._abandoned = True
        self.set_variables(self.variables)

    def set_variables(self, variables: Fields) -> None:
        """Only those that differ from their defaults need be there."""
        self.variables = variables
        self.autocommit = variables.get("autocommit", 1) == 1
        options, most = self.options, _number(variables.get("sql_select_limit"), NO_LIMIT)
        bounds = Bounds.of(options.force_limit, options.force_offset, options.max_scan_time_ms)
        bounds = replace(bounds, hung_up=self._abandoned)
        self._bounds = UNBOUNDED if bounds == UNBOUNDED else bounds
        self._default_limit = None if most == NO_LIMIT else most
        self._holds_selects = most != NO_LIMIT or options.force_select_sleep_ms > 0
        self.timeout_seconds = _number(variables.get("wait_timeout"), 0) or options.timeout_ms / 1e3

    def is_prompt(self, statement: st.Statement) -> TypeGuard[st.TableStatement]:
        """Whether a statement can go straight to its table, in a batch with its neighbours."""
        return statement.is_prompt and not (self._holds_selects and type(statement) is st.Select)

    def run_prompt(self, statements: list[st.TableStatement]) -> Awaitable[list[Outcome]]:
        """Run prompt statements on one table. There may be fewer outcomes, but never none."""
        self.warnings = ()
        batch = Batch(statements, self._bounds)
        watched = self.options.latency_target_ms >= 0 or self.database.log.level is _DEBUG
        if watched or self.in_transaction or not self.autocommit:
            return self._run_watched(batch)
        return self.link.apply(batch)

    async def _run_watched(self, batch: Batch) -> list[Outcome]:
        started = perf_counter()
        outcomes = await self.link.apply(batch)
        self._observe(batch.statements[: len(outcomes)], started)
        if self.in_transaction or not self.autocommit:
            self.in_transaction = True
            self.changed_rows |= any(map(_changed_rows, batch.statements, outcomes))
        return outcomes

    async def run_together(self, statements: list[st.TableStatement]) -> list[Outcome]:
        started = perf_counter()
        outcomes = await self.link.apply_together(statements, self._bounds)
        self._observe(statements, started)
        return outcomes

    async def run(self, statement: st.TableStatement) -> Result:
        if not self.is_prompt(statement) and isinstance(statement, st.Query):
            statement = await self._before_query(statement)
            if isinstance(statement, st.Select) and statement.wait_ms and statement.limit != 0:
                return await self._long_poll(statement)
        return await self._run_now(statement)

    async def _run_now(self, statement: st.TableStatement) -> Result:
        [outcome] = await self.run_prompt([statement])
        if isinstance(outcome, UniformError):
            raise outcome
        return outcome

    async def wait_for_rows(
        self, selects: list[st.Select], seconds: float | None
    ) -> tuple[str, Rows]:
        """Pop from the first of these tables that has a row, now or within the time."""
        self.link.check_client()
        # A misspelt name is an error even while an earlier table has rows.
        for select in selects[1:]:
            await self.link.route(select.table)
        for select in selects:
            found = await self.run(select)
            if isinstance(found, Rows) and found.rows:
                return select.table, found
        if not self.may_wait:
            return "", Rows([])
        return await self.link.wait_for_rows(selects, self._bounds, seconds)

    async def _long_poll(self, select: st.Select) -> Result:
        self.link.check_client()
        found = await self._run_now(select)
        if isinstance(found, Rows) and not found.rows and self.may_wait:
            _, found = await self.link.wait_for_rows([select], self._bounds, select.wait_ms / 1000)
            self.changed_rows |= self.in_transaction and _changed_rows(select, found)
        return found

    async def _before_query(self, query: st.Query) -> st.Query:
        # Sleeping first means that a client who gives up meanwhile has taken nothing.
        forced = self.options.force_select_sleep_ms if isinstance(query, st.Select) else 0
        if query.sleep_ms or forced:
            await self.link.sleep((query.sleep_ms + forced) / 1000)
        if isinstance(query, st.Select) and query.limit is None:
            return replace(query, limit=self._default_limit)
        return query

    def _observe(self, statements: list[st.TableStatement], started: float) -> None:
        log, target = self.database.log, self.options.latency_target_ms
        took = (perf_counter() - started) * 1000
        # Only the kind and the table: values are the client's own business.
        told = [f"{type(each).__name__.upper()} on {each.table}" for each in statements]
        for line in told:
            log.note(Level.DEBUG, self.name, line)
        if 0 <= target < took:
            log.note(Level.ERROR, self.name, f"{told[0]} took {took:.3f} ms; target {target:g} ms")


def _number(value: Value, default: int) -> int:
    return value if isinstance(value, int) else default


def _changed_rows(statement: st.TableStatement, result: Outcome) -> bool:
    if isinstance(statement, st.Select) and isinstance(result, Rows):
        return bool(result.rows) and not statement.peek
    if isinstance(statement, Settle):
        return any(statement.moved)
    return isinstance(result, (Stored, Affected)) and result.count > 0
