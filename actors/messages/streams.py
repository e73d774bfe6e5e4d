"""The requests behind Redis's commands on streams."""

from typing import TypeVar

from msgspec import Struct

from uniform.actors.messages import results as out
from uniform.actors.messages.requests import TableRequest
from uniform.grammar.formats.entries import EntryId

T = TypeVar("T")


class Trim(Struct, frozen=True):
    """Down to `length` entries or, if that is negative, up to `least_id`. A `most` of 0 is none."""

    length: int
    least_id: EntryId
    most: int


# These name a stream. The session runs them, as a stream's entries lie in several tables.


class StreamRequest(TableRequest[T], frozen=True):
    pass


class AddEntry(StreamRequest[out.Scalar], frozen=True):
    """A negative part of the id is chosen by the stream."""

    ms: int
    counter: int
    words: list[bytes]
    trim: Trim | None


class CountEntries(StreamRequest[out.Scalar], frozen=True):
    pass


class ReadRange(StreamRequest[out.Rows], frozen=True):
    """Each row is an entry, as `labelled` with its id."""

    first: EntryId
    last: EntryId
    most: int
    is_reversed: bool = False


class DeleteEntries(StreamRequest[out.Affected], frozen=True):
    ids: list[EntryId]


class TrimStream(StreamRequest[out.Affected], frozen=True):
    trim: Trim


# These are run by the table of a group, or of the stream itself.


class EntryRequest(TableRequest[T], frozen=True):
    stream: str


class AckEntries(EntryRequest[out.Affected], frozen=True):
    ids: list[EntryId]


class RemoveEntries(EntryRequest[out.Affected], frozen=True):
    """Whatever their states."""

    ids: list[EntryId]


class CopyEntries(EntryRequest[out.Reserved], frozen=True):
    """Answered with the rows. One that SQL or a proc added is left out, unless it `is_a_move`."""

    ids: list[EntryId]
    is_a_move: bool


class PendingRange(Struct, frozen=True):
    """Of one consumer, or with None of all."""

    first: EntryId
    last: EntryId
    most: int
    consumer: bytes | None = None


class ListPending(EntryRequest[out.PendingEntries], frozen=True):
    among: PendingRange
    least_idle_ms: int = 0


class ClaimEntries(EntryRequest[out.Claimed], frozen=True):
    """Delivers pending entries again, to this consumer."""

    consumer: bytes
    wanted: list[EntryId] | PendingRange
    least_idle_ms: int = 0
    is_an_attempt: bool = True
    # What XCLAIM's options say: IDLE, TIME, RETRYCOUNT and FORCE.
    idle_ms: int = 0
    delivered_at: int | None = None
    attempts: int | None = None
    takes_ready: bool = False


class DescribeGroup(EntryRequest[out.GroupStatus], frozen=True):
    pass


class AddConsumer(EntryRequest[out.Affected], frozen=True):
    consumer: bytes


class RemoveConsumer(EntryRequest[out.Affected], frozen=True):
    """Its pending entries become ready. Answered with how many."""

    consumer: bytes


class SkipTo(EntryRequest[out.Affected], frozen=True):
    """Discards the ready entries up to this one, which counts as the last delivered."""

    entry: EntryId
