"""One request on its way through a chain, and what its stages can ask for."""

from collections.abc import Callable, Mapping
from typing import Protocol

from msgspec import Struct
from msgspec.structs import replace
from thespian.actors import ActorAddress

from uniform.actors import messages as msg
from uniform.actors.chain.proc import Proc
from uniform.actors.directory import Route
from uniform.actors.results import Appended, Outcome, Rows, Written
from uniform.actors.table.rows import Intake
from uniform.actors.task import Task
from uniform.grammar import statements as st
from uniform.grammar.cases import CONNECTION, METADATA
from uniform.grammar.errors import Code, UniformError, internal_error
from uniform.grammar.limits import MAX_HOPS
from uniform.grammar.predicates import Predicate, compile_condition
from uniform.grammar.values import from_json

# The rows of one statement, which a table stores all or none of.
Parcel = list[bytes]


class Setup(Struct):
    """A chain's configuration. A job keeps the one that it began with."""

    table: str
    # The enabled procs by kind, each kind in order of creation.
    procs: dict[str, list[Proc]]
    routes: Mapping[str, Route]
    # Whether the statements of a batch must go through one at a time.
    one_at_a_time: bool
    # How many other tables one written row can lead to.
    branches: int


class Services(Protocol):
    """What the chain actor does for its jobs."""

    intake: Intake

    def now(self) -> int: ...

    async def call(self, task: Task, address: ActorAddress, batch: msg.Batch) -> Outcome: ...

    async def sleep(self, task: Task, ms: int) -> None: ...

    def report(self, proc: Proc, refusal: UniformError, rows: int) -> None: ...


class Live(Struct):
    """A proc that applies to this request, and the test that each row must still pass."""

    proc: Proc
    test: Predicate | None

    def matches(self, row: bytes) -> bool:
        return self.test is None or bool(self.test(from_json(row)))


class Job:
    def __init__(self, chain: Services, setup: Setup, bounds: msg.Bounds, trip: msg.Trip) -> None:
        self.task = Task()
        self.setup, self.table, self.trip = setup, setup.table, trip
        self.report: Callable[[Proc, UniformError, int], None] = chain.report
        self._chain, self._bounds = chain, bounds

    def admit(self, values: list[bytes]) -> Parcel:
        """Stamped here, so that a row and its copies share their u_id."""
        rows = self._chain.intake.admit(values, self._chain.now())
        return [row if isinstance(row, bytes) else row.row for row in rows]

    async def live(self, kind: str) -> list[Live]:
        found, now = [], self._chain.now()
        for proc in self.setup.procs.get(kind, ()):
            if proc.window and not proc.window.is_open(now):
                continue
            if proc.request_case is None or await self._finds_a_row(proc.request_case, now):
                case = proc.record_case
                found.append(Live(proc, None if case is None else compile_condition(case, now)))
        return found

    async def first(self, kind: str) -> Proc | None:
        """The first proc that applies, of a kind that has no record to look at."""
        if kind in self.setup.procs and (found := await self.live(kind)):
            await self.fired(found[0].proc, 1)
            return found[0].proc
        return None

    async def fired(self, proc: Proc, times: int) -> None:
        proc.tally.matched += times
        if times and proc.options.post_wait_ms:
            await self._chain.sleep(self.task, proc.options.post_wait_ms)

    async def _finds_a_row(self, case: st.Select, now: int) -> bool:
        if case.table in (METADATA, CONNECTION):
            row = self.trip.metadata if case.table == METADATA else self.trip.connection
            return bool(row if case.where is None else compile_condition(case.where, now)(row))
        # Straight to the table: its own procs could ask about this one in turn.
        address = self.setup.routes[case.table].table
        found = await self._chain.call(self.task, address, msg.Batch([case]))
        return isinstance(found, Rows) and bool(found.rows)

    # Its own table

    async def ask_table(self, statement: st.TableStatement) -> Outcome:
        address = self.setup.routes[self.table].table
        return await self._chain.call(self.task, address, msg.Batch([statement], self._bounds))

    async def store(self, parcels: list[Parcel]) -> list[Written]:
        return _written(await self.ask_table(msg.Append(self.table, parcels)), len(parcels))

    # Other tables, through their own procs

    async def write_to(self, table: str, parcels: list[Parcel], trip: msg.Trip) -> list[Written]:
        route, append = self.setup.routes[table], msg.Append(table, parcels)
        return _written(await self._hop(route.writes, append, trip), len(parcels))

    async def read_from(self, table: str, read: msg.Read) -> Outcome:
        return await self._hop(
            self.setup.routes[table].reads, replace(read, table=table), self.trip
        )

    async def _hop(
        self, address: ActorAddress, statement: st.TableStatement, trip: msg.Trip
    ) -> Outcome:
        path = (*trip.path, self.table)
        if len(path) > MAX_HOPS:
            shown = " -> ".join((*path[:8], "...", statement.table))
            return UniformError(Code.LOOP, f"refused after {MAX_HOPS} hops between tables: {shown}")
        batch = msg.Batch([statement], self._bounds, trip=replace(trip, path=path))
        return await self._chain.call(self.task, address, batch)


def _written(outcome: Outcome, parcels: int) -> list[Written]:
    if type(outcome) is Appended:
        return outcome.outcomes
    return [outcome if isinstance(outcome, UniformError) else internal_error()] * parcels
