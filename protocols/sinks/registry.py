"""The pipelines of each class of worker. Building them starts nothing and connects to nothing."""

from collections.abc import Callable
from typing import Any

from msgspec import Struct

from uniform.actors.worker.context import WorkerContext
from uniform.actors.worker.cron import Cron
from uniform.actors.worker.local import BufferSink
from uniform.actors.worker.pipeline import Pipeline, Sink
from uniform.protocols.net.streams import Stream
from uniform.protocols.sinks.backends import with_replies
from uniform.protocols.sinks.elasticsearch import ElasticsearchSink
from uniform.protocols.sinks.fastcgi import FastcgiBackend
from uniform.protocols.sinks.files import FileSink, StreamSink
from uniform.protocols.sinks.http import HttpBackend
from uniform.protocols.sinks.mail import MailSink
from uniform.protocols.sinks.mysql.modes import transfer_pipelines
from uniform.protocols.sinks.pagerduty import PagerDutySink
from uniform.protocols.sinks.slack import SlackSink
from uniform.protocols.sinks.storage import StorageSink


class Streams(Struct):
    """None in a daemon, whose standard streams lead nowhere."""

    stdout: Stream | None
    stderr: Stream | None


_SINKS: dict[str, Callable[[WorkerContext[Any], Streams], Sink]] = {
    "EXEC_QUERY": lambda worker, _: worker.exec_sink(),
    "BUFFER_APPL": lambda worker, _: BufferSink(
        worker.sessions, worker.options, worker.clock.seconds
    ),
    "PUSH_TO_STDOUT": lambda _, streams: StreamSink(streams.stdout, "standard output"),
    "PUSH_TO_STDERR": lambda _, streams: StreamSink(streams.stderr, "standard error"),
    "PUSH_TO_FILE": lambda worker, _: FileSink(worker),
    "PUSH_TO_EMAIL": lambda worker, _: MailSink(worker),
    "PUSH_TO_SLACK": lambda worker, _: SlackSink(worker),
    "PUSH_TO_PAGERDUTY": lambda worker, _: PagerDutySink(worker),
    "PUSH_TO_ELASTICSEARCH": lambda worker, _: ElasticsearchSink(worker),
    "PUSH_TO_CLOUD_STORAGE": lambda worker, _: StorageSink(worker),
    "PUSH_TO_FASTCGI": lambda worker, _: with_replies(FastcgiBackend(worker), worker),
    "PUSH_TO_HTTP": lambda worker, _: with_replies(HttpBackend(worker), worker),
}


def pipelines_for(worker: WorkerContext[Any], streams: Streams) -> list[Pipeline]:
    if worker.kind == "MYSQL_DATA_TRANSFER":
        return transfer_pipelines(worker)
    if worker.kind == "CRON":
        return [Cron(worker).pipeline()]
    return [worker.pipeline_to(_SINKS[worker.kind](worker, streams))]
