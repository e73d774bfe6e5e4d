"""What a worker's pipelines are built from."""

from collections.abc import Callable
from typing import Generic, TypeVar, cast

from twisted.internet.interfaces import IReactorTime

from uniform.actors.worker.local import ExecSink, TableSource
from uniform.actors.worker.pipeline import Pipeline, Sink
from uniform.actors.worker.session_pool import SessionPool
from uniform.grammar.formats.buffers import names_a_buffer, table_in
from uniform.grammar.options.attributes import FIFO_SUFFIX
from uniform.grammar.options.workers import WorkerOptions, WorkerSpec
from uniform.grammar.parsing.exec_query import ExecQuery
from uniform.grammar.parsing.worker_queries import read_query

Options = TypeVar("Options", bound=WorkerOptions)


class WorkerContext(Generic[Options]):
    def __init__(
        self,
        spec: WorkerSpec,
        sessions: SessionPool,
        clock: IReactorTime,
        now: Callable[[], float],
    ) -> None:
        """Raises UniformError if the worker's statements cannot be used."""
        self.name, self.kind, self.options = spec.name, spec.kind, cast(Options, spec.options)
        self.sessions, self.clock, self.now = sessions, clock, now
        options = self.options
        self.exec_query = ExecQuery(options.statement()) if options.statement() else None
        self.query = read_query(options.selection(), options.source())

    def pipeline_to(self, sink: Sink) -> Pipeline:
        """From the worker's own table."""
        source = TableSource(self.sessions, self.query, self.options.lease_ms)
        # From table to table, the journal has each step after the one that led to it.
        self.sessions.acts_outside = not sink.is_local
        return Pipeline(
            source, sink, table_in(self.query.table), self.query.table.endswith(FIFO_SUFFIX)
        )

    def exec_sink(self) -> Sink:
        assert self.exec_query
        return ExecSink(self.sessions, self.exec_query)


def tables_named_by(options: WorkerOptions) -> list[str]:
    """Those here that the worker needs. Raises UniformError if its statements cannot be used."""
    named = [options.table, *(table for _, table in options.outputs()), table_written_by(options)]
    source = read_query(options.selection(), options.source()).table
    return [*named, source] if names_a_buffer(source) else named


def table_written_by(options: WorkerOptions) -> str:
    """The one that its ExecQuery names, if any."""
    return ExecQuery(options.statement()).table if options.statement() else ""
