"""A database in the test's own process, on a fake clock."""

import json
from functools import partial
from itertools import count
from queue import SimpleQueue

from twisted.internet import task

from tests.support.audit import audit
from uniform.actors.database import Database
from uniform.actors.messages.requests import Declare, ResumeExpiry
from uniform.actors.messages.results import Done, Rows, Scalar
from uniform.actors.runtime.clock import Clock
from uniform.actors.runtime.time_slice import TimeSlice
from uniform.actors.session.execute import execute
from uniform.actors.session.session import Session
from uniform.actors.table.opening import TableStorage
from uniform.actors.table.table import Table
from uniform.grammar.errors import UniformError
from uniform.protocols.sinks.registry import Streams, pipelines_for

START = 1_700_000_000


class Job:
    """A coroutine that may still be waiting."""

    def __init__(self, session, coroutine):
        self.session = session
        self.outcomes = []
        session.mailbox.task.start(self._run(coroutine))

    async def _run(self, coroutine):
        try:
            outcome = await coroutine
        except UniformError as refusal:
            outcome = refusal
        # As at any edge of the process.
        await self.session.until_committed()
        self.outcomes.append(outcome)

    @property
    def done(self):
        return bool(self.outcomes)

    @property
    def value(self):
        [outcome] = self.outcomes
        if isinstance(outcome, UniformError):
            raise outcome
        if isinstance(outcome, tuple):
            return outcome[0], plain(outcome[1])
        return plain(outcome)


def plain(result):
    if isinstance(result, Rows):
        return list(map(json.loads, result.rows))
    if isinstance(result, Scalar):
        return result.value
    return None if isinstance(result, Done) else result.count


def finished(job):
    """The result of a table's coroutine, however often it pauses."""
    try:
        while True:
            job.send(None)
    except StopIteration as end:
        return end.value


def fake_stopwatch():
    """Each look takes 5 µs, so work pauses at the same places however busy the machine is."""
    return count(1, 5e-6).__next__


def lone_table(options, time_slice=None):
    """With no actor around it."""
    clock, time_slice = Clock(), time_slice or TimeSlice(fake_stopwatch())
    return Table("t", options, clock, TableStorage.of_its_own(clock), time_slice)


class _Clock(task.Clock):
    """What threads have to say waits in `from_threads`, for a test to let it through."""

    def __init__(self):
        super().__init__()
        self.from_threads = SimpleQueue()

    def callFromThread(self, *call):
        self.from_threads.put(partial(*call))


class Local:
    def __init__(self, storage=None, ms=0, wall_step=0, restores=True):
        self.clock = _Clock()
        self.clock.advance(ms / 1000)
        self.notes = []
        self.sinks = {}
        self._ms = ms
        # How far the wall clock has been stepped, in seconds.
        self.wall_step = wall_step
        clock = Clock(self.clock.seconds, self._wall, fake_stopwatch())
        self.database = Database(self.clock, clock, self, storage)
        self.context = self.database.context
        self.session = self.new_session()
        if storage and restores:
            servers = frozenset(key for key in self.context.specs.live if key.kind == "server")
            self.execute(Declare({}, is_whole=True, idle=servers))
            self.execute(ResumeExpiry())

    def _wall(self):
        """Half a millisecond in, so that rounding never decides a test."""
        return START + self.wall_step + (self._ms + 0.5) / 1000

    def halt(self, cause):
        self.notes.append(cause)

    def actor_of(self, table):
        address = self.context.directory.routes[table].table
        return self.context.base.cells[address.addressDetails].actor

    def audit(self):
        """Checks the invariants of every store. No job may be under way."""
        for table in self.context.sizes.tables:
            audit(table.store, table.leases, table.reservations)

    def build_pipelines(self, worker):
        """A worker whose name is in `sinks` delivers to that."""
        if worker.name in self.sinks:
            return [worker.pipeline_to(self.sinks[worker.name])]
        return pipelines_for(worker, Streams(None, None))

    def note_workers(self, count):
        pass

    def write_log(self, note):
        self.notes.append(note)

    @property
    def messages_handled(self):
        return sum(cell.handled for cell in self.context.base.cells.values())

    def new_session(self, client_is_there=lambda: True):
        return Session(self.context, "test", client_is_there)

    def advance(self, ms=0):
        """Moves time on, stopping at each timer on the way."""
        end = self._ms + ms
        while True:
            self.clock.advance(0)
            due = [round(call.getTime() * 1000) for call in self.clock.getDelayedCalls()]
            if self._ms == end:
                return
            self._ms = max(min([end, *due]), self._ms + 1)
            # Ever so slightly fast, so that a sum of floats is never just short of a timer.
            self.clock.advance((self._ms + 0.001) / 999.999999999 - self.clock.seconds())

    @property
    def ms(self):
        return self._ms

    def hear_from_a_thread(self):
        self.clock.from_threads.get(timeout=20)()
        self.advance()

    def deliver(self, messages):
        """Just this many messages. The rest wait for the next `advance`."""
        base = self.context.base
        now, base.now = base.now, count().__next__
        base.drain(deadline=messages)
        base.now = now

    def begin(self, text, session):
        """Sends the statement off, but lets no message be handled."""
        return Job(session, execute(session, self.context.plans.parse(text)))

    def execute(self, statement):
        job = Job(session := self.new_session(), execute(session, statement))
        self.advance()
        session.mailbox.close()
        return job.value

    def start(self, text, session=None):
        job = self.begin(text, session or self.new_session())
        self.advance()
        return job

    def blocking_pop(self, *selects, seconds=float("inf"), session=None):
        session = session or self.new_session()
        parsed = list(map(self.context.plans.parse, selects))
        job = Job(session, session.wait_for_rows(parsed, seconds))
        self.advance()
        return job

    def run(self, *texts):
        """The last statement's rows, value or count."""
        return [self.start(text, self.session).value for text in texts][-1]

    def push(self, table, *rows):
        return self.run(
            f"RPUSH {table} " + " ".join(f"0x{json.dumps(r).encode().hex()}" for r in rows)
        )

    def column(self, text, name="n"):
        return [row.get(name) for row in self.run(text)]

    def status(self, table):
        [row] = self.run(f"SHOW TABLES LIKE '{table}'")
        return row

    def start_worker(self, kind, name="w", **options):
        self.run(f"START WORKER {kind} {name} ({json.dumps({'Table': 't'} | options)})")

    def worker(self, name="w"):
        [row] = self.run(f"SHOW WORKERS LIKE '{name}'")
        return row
