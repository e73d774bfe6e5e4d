"""The six modes, each as one or two legs."""

from msgspec.structs import replace

from uniform.actors.worker.kit import Kit
from uniform.actors.worker.local import TableSink, TableSource
from uniform.actors.worker.parts import Leg, Sink, Source
from uniform.actors.worker.round_trip import RoundTrip
from uniform.grammar.expressions import Column
from uniform.grammar.options.attributes import FIFO_SUFFIX
from uniform.grammar.options.worker_classes import TransferOptions
from uniform.grammar.options.workers import bad_option
from uniform.grammar.parsing.worker_queries import condition_in
from uniform.grammar.statements import Select
from uniform.protocols.sinks.mysql.links import Links
from uniform.protocols.sinks.mysql.pulling import RemoteSource, Selection
from uniform.protocols.sinks.mysql.pushing import RemoteSink


def transfer_legs(kit: Kit[TransferOptions]) -> list[Leg]:
    options, links = kit.options, Links(kit.clock, kit.options)
    remote = options.remote_table or options.table.removeprefix("@")
    remote_replies = options.remote_reply_table or options.reply_table
    is_paired = options.mode.startswith("IO_MIX")
    if is_paired and kit.query.columns and ("u_id", Column("u_id")) not in kit.query.columns:
        raise bad_option("Query", f"must select u_id in {options.mode}, for the reply to name")
    # Nothing renews the lease on a reply that is part of a round trip.
    reply_lease_ms = max(options.lease_ms, options.timeout_ms) if is_paired else options.lease_ms
    replies: Source
    back: Sink
    if options.pulls:
        selection = Selection(remote, condition_in(options.query), kit.query.offset)
        sink = kit.exec_sink() if options.exec_query else TableSink(kit.clerk, options.table)
        source = RemoteSource(links, selection, options.lease_ms, kit.clock)
        first = Leg(source, sink, options.table, remote.endswith(FIFO_SUFFIX))
        replies = TableSource(kit.clerk, Select(options.reply_table), reply_lease_ms)
        back = RemoteSink(links, remote_replies)
    else:
        first = kit.leg_to(RemoteSink(links, remote, needs="u_id" if is_paired else ""))
        replies = RemoteSource(links, Selection(remote_replies), reply_lease_ms, kit.clock)
        back = TableSink(kit.clerk, options.reply_table)
    if is_paired:
        return [replace(first, sink=RoundTrip(first.sink, replies, back))]
    return [first, Leg(replies, back, options.reply_table)] if options.reply_table else [first]
