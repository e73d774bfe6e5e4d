"""The legs of each class of worker. Building them starts nothing and connects to nothing."""

from collections.abc import Callable
from typing import Any

from msgspec import Struct

from uniform.actors.worker.kit import Kit
from uniform.actors.worker.local import BufferSink
from uniform.actors.worker.parts import Leg, Sink
from uniform.protocols.net.streams import Stream
from uniform.protocols.sinks.backends import with_replies
from uniform.protocols.sinks.elasticsearch import ElasticsearchSink
from uniform.protocols.sinks.fastcgi import FastcgiBackend
from uniform.protocols.sinks.files import FileSink, StreamSink
from uniform.protocols.sinks.http import HttpBackend
from uniform.protocols.sinks.mail import MailSink
from uniform.protocols.sinks.mysql.modes import transfer_legs
from uniform.protocols.sinks.pagerduty import PagerDutySink
from uniform.protocols.sinks.slack import SlackSink
from uniform.protocols.sinks.storage import StorageSink


class Streams(Struct):
    """None in a daemon, whose standard streams lead nowhere."""

    stdout: Stream | None
    stderr: Stream | None


_SINKS: dict[str, Callable[[Kit[Any], Streams], Sink]] = {
    "EXEC_QUERY": lambda kit, _: kit.exec_sink(),
    "BUFFER_APPL": lambda kit, _: BufferSink(kit.clerk, kit.options, kit.clock.seconds),
    "PUSH_TO_STDOUT": lambda _, streams: StreamSink(streams.stdout, "standard output"),
    "PUSH_TO_STDERR": lambda _, streams: StreamSink(streams.stderr, "standard error"),
    "PUSH_TO_FILE": lambda kit, _: FileSink(kit),
    "PUSH_TO_EMAIL": lambda kit, _: MailSink(kit),
    "PUSH_TO_SLACK": lambda kit, _: SlackSink(kit),
    "PUSH_TO_PAGERDUTY": lambda kit, _: PagerDutySink(kit),
    "PUSH_TO_ELASTICSEARCH": lambda kit, _: ElasticsearchSink(kit),
    "PUSH_TO_CLOUD_STORAGE": lambda kit, _: StorageSink(kit),
    "PUSH_TO_FASTCGI": lambda kit, _: with_replies(FastcgiBackend(kit), kit),
    "PUSH_TO_HTTP": lambda kit, _: with_replies(HttpBackend(kit), kit),
}


def legs_for(kit: Kit[Any], streams: Streams) -> list[Leg]:
    if kit.kind == "MYSQL_DATA_TRANSFER":
        return transfer_legs(kit)
    return [kit.leg_to(_SINKS[kit.kind](kit, streams))]
