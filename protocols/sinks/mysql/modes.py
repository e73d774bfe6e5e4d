"""The six modes, each as one or two pipelines."""

from msgspec.structs import replace

from uniform.actors.worker.context import WorkerContext
from uniform.actors.worker.local import TableSink, TableSource
from uniform.actors.worker.pipeline import Pipeline, Sink, Source
from uniform.actors.worker.round_trip import RoundTrip
from uniform.grammar.expressions import Column
from uniform.grammar.formats.buffers import table_in
from uniform.grammar.options.attributes import FIFO_SUFFIX
from uniform.grammar.options.base import bad_option
from uniform.grammar.options.worker_classes import TransferOptions
from uniform.grammar.parsing.worker_queries import condition_in
from uniform.grammar.statements import Select
from uniform.protocols.sinks.mysql.connections import ConnectionPool
from uniform.protocols.sinks.mysql.pulling import RemoteSource, Selection
from uniform.protocols.sinks.mysql.pushing import RemoteSink
from uniform.protocols.sinks.mysql.selected import SelectedSink


def transfer_pipelines(worker: WorkerContext[TransferOptions]) -> list[Pipeline]:
    options, pool = worker.options, ConnectionPool(worker.clock, worker.options)
    remote = options.remote_table or table_in(options.table)
    remote_replies = options.remote_reply_table or options.reply_table
    is_paired = options.mode.startswith("IO_MIX")
    if is_paired and worker.query.columns and ("u_id", Column("u_id")) not in worker.query.columns:
        raise bad_option("Query", f"must select u_id in {options.mode}, for the reply to name")
    # Nothing renews the lease on a reply that is part of a round trip.
    reply_lease_ms = max(options.lease_ms, options.timeout_ms) if is_paired else options.lease_ms
    replies: Source
    back: Sink
    if options.pulls:
        selection = Selection(remote, condition_in(options.query), worker.query.offset)
        sink = (
            worker.exec_sink() if options.exec_query else TableSink(worker.sessions, options.table)
        )
        if columns := tuple(column for _, column in worker.query.columns):
            sink = SelectedSink(sink, columns)
        source = RemoteSource(pool, selection, options.lease_ms, worker)
        first = Pipeline(source, sink, options.table, remote.endswith(FIFO_SUFFIX))
        replies = TableSource(worker.sessions, Select(options.reply_table), reply_lease_ms)
        back = RemoteSink(pool, worker.sessions, remote_replies)
    else:
        first = worker.pipeline_to(
            RemoteSink(pool, worker.sessions, remote, needs="u_id" if is_paired else "")
        )
        replies = RemoteSource(pool, Selection(remote_replies), reply_lease_ms, worker)
        back = TableSink(worker.sessions, options.reply_table)
    if is_paired:
        return [replace(first, sink=RoundTrip(first.sink, replies, back))]
    return [first, Pipeline(replies, back, options.reply_table)] if options.reply_table else [first]
