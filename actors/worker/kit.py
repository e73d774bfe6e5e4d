"""What a worker's legs are built from."""

from collections.abc import Callable
from typing import Generic, TypeVar, cast

from twisted.internet.interfaces import IReactorTime

from uniform.actors.worker.clerk import Clerk
from uniform.actors.worker.local import ExecSink, TableSource
from uniform.actors.worker.parts import Leg, Sink
from uniform.grammar import statements as st
from uniform.grammar.options.attributes import FIFO_SUFFIX
from uniform.grammar.options.workers import WorkerOptions
from uniform.grammar.parsing.exec_query import ExecQuery
from uniform.grammar.parsing.worker_queries import read_query

Options = TypeVar("Options", bound=WorkerOptions)


class Kit(Generic[Options]):
    def __init__(
        self, start: st.StartWorker, clerk: Clerk, clock: IReactorTime, now: Callable[[], float]
    ) -> None:
        """Raises UniformError if the worker's statements cannot be used."""
        self.name, self.kind, self.options = start.name, start.kind, cast(Options, start.options)
        self.clerk, self.clock, self.now = clerk, clock, now
        options = self.options
        self.exec_query = ExecQuery(options.statement()) if options.statement() else None
        self.query = read_query(options.selection(), options.source())
        named = [options.table, *(table for _, table in options.outputs())]
        if self.query.table.startswith("@"):
            named.append(self.query.table)
        if self.exec_query and self.exec_query.table:
            named.append(self.exec_query.table)
        # The tables here that it needs.
        self.tables = named

    def leg_to(self, sink: Sink) -> Leg:
        """From the worker's own table."""
        source = TableSource(self.clerk, self.query, self.options.lease_ms)
        return Leg(
            source, sink, self.query.table.removeprefix("@"), self.query.table.endswith(FIFO_SUFFIX)
        )

    def exec_sink(self) -> Sink:
        assert self.exec_query
        return ExecSink(self.clerk, self.exec_query)
