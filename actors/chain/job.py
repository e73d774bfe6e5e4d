"""One request on its way through a chain, and what its stages can ask for."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from typing import Protocol

from msgspec.structs import replace
from thespian.actors import ActorAddress

from uniform.actors.chain.proc import ActiveProc, Proc, column_reader_among
from uniform.actors.chain.transforms import lacks_key
from uniform.actors.journal.journal import Journal
from uniform.actors.messages import requests as msg
from uniform.actors.messages.correlator import Call, Correlator
from uniform.actors.messages.envelopes import Batch, Outcomes
from uniform.actors.messages.limits import QueryLimits
from uniform.actors.messages.results import Appended, Finished, Outcome, Rows, Stored, Written
from uniform.actors.messages.route import Route
from uniform.actors.rows.intake import admit, admit_as_they_are
from uniform.actors.rows.row import Row
from uniform.actors.runtime.clock import Clock
from uniform.actors.runtime.ids import UuidSupply
from uniform.actors.runtime.task import WAKEUP, Task
from uniform.actors.runtime.time_slice import ROWS_PER_SLICE
from uniform.grammar import statements as st
from uniform.grammar.errors import Code, UniformError, internal_error
from uniform.grammar.formats.buffers import table_in
from uniform.grammar.formats.table_names import table_meant
from uniform.grammar.limits import MAX_HOPS
from uniform.grammar.options.procs import KINDS, READ_KINDS, WRITE_KINDS, EncryptOptions
from uniform.grammar.parsing.cases import CONNECTION, METADATA
from uniform.grammar.predicates import compile_condition

# The rows of one statement, which a table stores all or none of.
Push = list[Row]

_MINDING_STATEMENTS = ("AUTO_REPLY", "DEFLECT_WRITE_ON_FULL_TABLE")


class Setup:
    """A chain's configuration. A job keeps the one that it began with."""

    def __init__(self, table: str, procs: list[Proc], routes: Mapping[str, Route]) -> None:
        self.table, self.routes = table, routes
        # By kind, each kind in order of creation.
        self.procs: dict[str, list[Proc]] = {}
        for proc in procs:
            self.procs.setdefault(proc.kind, []).append(proc)
        self.steady = {
            kind: [proc.active(0) for proc in some]
            for kind, some in self.procs.items()
            if all(proc.is_steady for proc in some)
        }
        self.encryptions = [
            proc.options
            for proc in self.procs.get("ENCRYPT_WRITE", ())
            if isinstance(proc.options, EncryptOptions)
        ]
        # While a read proc lacks its key, no row is read: each would be taken for a damaged one.
        keyless = [p.name for p in procs if p.kind in READ_KINDS and lacks_key(p.options)]
        self.keyless_reader = keyless[0] if keyless else ""
        self.column_reader = column_reader_among([proc.spec for proc in procs])
        # The tables that its transactions have been found to reach.
        self.to_lock = {table: routes[table].table} if table in routes else {}
        self.write_stages = [kind for kind in WRITE_KINDS if kind in self.procs]
        self.one_at_a_time = any(proc.one_at_a_time for proc in procs)
        # How often a waiting reader must ask again, as these procs may then send it elsewhere.
        early = [proc for proc in procs if not KINDS[proc.kind].has_record]
        self.recheck_ms = 60_000 if any(proc.window for proc in early) else None
        if any(proc.asks_a_table for proc in early):
            self.recheck_ms = 1000
        self._dests = [proc.dest for proc in procs if proc.dest]
        self._is_steady = not self.one_at_a_time and all(proc.is_steady for proc in procs)
        # These answer for each statement as a whole, so to them many pushes are not like one.
        self._minds_statements = not self.procs.keys().isdisjoint(_MINDING_STATEMENTS)
        # How many more transactions go without merging, after one in which it was no use.
        self.turns_unmerged = 0

    def may_merge(self) -> bool:
        """Whether pushes that are all accepted would have the same effect if they were one."""
        self.turns_unmerged = max(self.turns_unmerged - 1, 0)
        return not (self.turns_unmerged or self._minds_statements) and self.treats_all_alike()

    def treats_all_alike(self) -> bool:
        """Whether no proc, here or further on, can depend on who pushed a row."""
        for dest in self._dests:
            route = self.routes.get(dest)
            if route is None or route.writes is not route.table:
                return False
        return self._is_steady


class Services(Protocol):
    """What the chain actor does for its jobs."""

    calls: Correlator
    clock: Clock
    journal: Journal
    busy_tables: set[str]
    uuids: UuidSupply

    def report(self, proc: Proc, refusal: UniformError, rows: int) -> None: ...


class Job:
    def __init__(
        self,
        chain: Services,
        setup: Setup,
        limits: QueryLimits,
        request_context: msg.RequestContext,
    ) -> None:
        self.task = Task()
        # Gathered from the replies of tables and chains, to go in this job's own reply.
        self.pause_ms = self.record = 0
        # The answer to a Finish that was part of a commit.
        self.finished: Finished | None = None
        self.is_transient = False
        self.setup, self.table, self.request_context = setup, setup.table, request_context
        self.journal, self.busy_tables = chain.journal, chain.busy_tables
        self._chain, self._limits = chain, limits
        self._steps = 0

    async def step(self) -> None:
        """Called for each row of a long loop, to let other messages go first now and then."""
        self._steps += 1
        if self._steps % ROWS_PER_SLICE == 0:
            await self._chain.calls.yield_turn(self.task)

    def wall_ms(self) -> int:
        return self._chain.clock.wall_ms()

    def admit(self, values: list[bytes]) -> Push:
        """Stamped here, so that a row and its copies share their u_id."""
        return admit(values, self._chain.uuids, self._chain.clock.wall_ms())

    def admit_as_they_are(self, values: list[bytes]) -> list[Row]:
        return admit_as_they_are(values, self._chain.uuids, self._chain.clock.wall_ms())

    def has(self, kind: str) -> bool:
        return kind in self.setup.procs

    async def active(self, kind: str) -> list[ActiveProc]:
        if steady := self.setup.steady.get(kind):
            return steady
        found, now = [], self._chain.clock.wall_ms()
        for proc in self.setup.procs.get(kind, ()):
            if proc.window and not proc.window.is_open(now):
                continue
            if proc.request_case is None or await self._finds_a_row(proc.request_case, now):
                found.append(proc.active(now))
        return found

    def named(self, kind: str, names: list[str]) -> list[ActiveProc]:
        """Procs that were found to be active earlier in the request."""
        now = self._chain.clock.wall_ms()
        return [proc.active(now) for proc in self.setup.procs.get(kind, ()) if proc.name in names]

    async def first(self, kind: str) -> Proc | None:
        """The first proc that applies, of a kind that has no record to look at."""
        if kind in self.setup.procs and (found := await self.active(kind)):
            self.fired(found[0].proc, 1)
            return found[0].proc
        return None

    def fired(self, proc: Proc, times: int) -> None:
        """The pause is only noted. The session takes it, where a hangup can cut it short."""
        if self.request_context.transaction:
            self.tally(partial(proc.stats.add, times))
        else:
            proc.stats.add(times)
        # A MIRROR_ON_READ's pause was noted by the read, before its copies were made.
        if times and proc.kind != "MIRROR_ON_READ":
            self.pause_ms += proc.options.post_wait_ms

    def report(self, proc: Proc, refusal: UniformError, rows: int) -> None:
        self.tally(partial(self._chain.report, proc, refusal, rows))

    def tally(self, count: Callable[[], None]) -> None:
        if transaction := self.request_context.transaction:
            transaction.tallies.append(count)
        else:
            count()

    async def _finds_a_row(self, case: st.Select, now: int) -> bool:
        if case.table in (METADATA, CONNECTION):
            row = (
                self.request_context.metadata
                if case.table == METADATA
                else self.request_context.connection
            )
            return bool(row if case.where is None else compile_condition(case.where, now)(row))
        # Straight to the table: its own procs could ask about this one in turn.
        table = table_meant(case.table, self.setup.routes)
        address = self.setup.routes[table].table
        batch = Batch([case])
        if transaction := self.request_context.transaction:
            transaction.has_looked = batch.holds_lock = True
            if not self.has_locked(table, address):
                return False
        found = await self._call(address, batch)
        return isinstance(found, Rows) and bool(found.rows)

    # Its own table

    def ask_table(self, statement: st.TableStatement) -> Awaitable[Outcome]:
        return self._call(self.setup.routes[self.table].table, Batch([statement], self._limits))

    async def store(self, pushes: list[Push]) -> list[Written]:
        if self.request_context.transaction:
            return await self._stage(self.table, pushes, self.is_transient)
        outcome = await self.ask_table(msg.Append(self.table, pushes, self.is_transient))
        return _written(outcome, len(pushes))

    # Other tables, through their own procs

    async def write_to(
        self, table: str, pushes: list[Push], branches: int, fired: tuple[str, ...]
    ) -> list[Written]:
        request_context = self.request_context
        if len(request_context.path) >= MAX_HOPS:
            return [self._too_far(table)] * len(pushes)
        request_context = msg.RequestContext(
            request_context.metadata,
            request_context.connection,
            (*request_context.path, self.table),
            fired,
            branches,
            request_context.transaction,
            request_context.transformed_by,
        )
        # A copy or a reply is journalled even if the request that caused it is not.
        route, is_transient = self.setup.routes[table], self.is_transient and not fired
        if request_context.transaction and route.writes is route.table:
            return await self._stage(table, pushes, is_transient)
        batch = Batch([msg.Append(table, pushes, is_transient)], self._limits, request_context)
        return _written(await self._call(route.writes, batch), len(pushes))

    async def read_from(self, table: str, read: msg.Read) -> Outcome:
        if len(self.request_context.path) >= MAX_HOPS:
            return self._too_far(table)
        request_context = replace(
            self.request_context, path=(*self.request_context.path, self.table)
        )
        batch = Batch([replace(read, table=table)], self._limits, request_context)
        return await self._call(self.setup.routes[table].reads, batch)

    def ask_chain(self, address: ActorAddress, statement: st.TableStatement) -> Awaitable[Outcome]:
        return self._call(address, Batch([statement], self._limits, self.request_context))

    # In a transaction

    def has_locked(self, table: str, address: ActorAddress) -> bool:
        """If the table is not locked, the transaction will start again and lock it too."""
        transaction = self.request_context.transaction
        assert transaction
        if transaction.locked.get(table_in(table)) is address:
            return True
        transaction.missing[table_in(table)] = address
        return False

    async def _stage(self, table: str, pushes: list[Push], is_transient: bool) -> list[Written]:
        transaction, address = self.request_context.transaction, self.setup.routes[table].table
        assert transaction
        if not self.has_locked(table, address):
            return [internal_error()] * len(pushes)
        transaction.staged_in[table] = address
        [outcome] = await self.ask_at_once(
            [(address, msg.Stage(table, pushes, is_transient))], True
        )
        outcomes = _written(outcome, len(pushes))
        answers = transaction.answers.setdefault(table_in(table), [])
        for each in outcomes:
            if type(each) is not Stored or (
                each.marks and any(m and m.is_duplicate for m in each.marks)
            ):
                answers.append(None)
            if type(each) is Stored:
                answers += each.staged or ()
        return outcomes

    async def ask_at_once(
        self, requests: Sequence[tuple[ActorAddress, st.TableStatement]], holds_lock: bool
    ) -> list[Outcome]:
        """The requests are sent together, so no other message comes between them."""
        calls = []
        for address, statement in requests:
            batch = Batch([statement])
            batch.holds_lock = holds_lock
            calls.append(self._chain.calls.send(address, batch, self.task))
        for call in calls:
            while call.reply is None:
                await WAKEUP
        return list(map(self._outcome_of, calls))

    async def _call(self, address: ActorAddress, batch: Batch) -> Outcome:
        return self._outcome_of(await self._chain.calls.ask(address, batch, self.task))

    def _outcome_of(self, call: Call[Outcomes]) -> Outcome:
        assert call.reply
        self.pause_ms += call.reply.pause_ms
        self.record = max(self.record, call.reply.record)
        return call.value()[0]

    def _too_far(self, table: str) -> UniformError:
        shown = " -> ".join((*self.request_context.path[:8], "...", table))
        return UniformError(Code.LOOP, f"refused after {MAX_HOPS} hops between tables: {shown}")


def _written(outcome: Outcome, pushes: int) -> list[Written]:
    if type(outcome) is Appended:
        return outcome.outcomes
    return [outcome if isinstance(outcome, UniformError) else internal_error()] * pushes
