"""Rows and holds as changes, and back."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Final

from uniform.actors.journal.changes import Added, Change, Held, Packed
from uniform.actors.rows.extent import Extent
from uniform.actors.rows.holds import Hold, unpacked
from uniform.actors.rows.segment import Segment
from uniform.grammar.limits import MIB

_BYTES_PER_LIST: Final = MIB


def added(extent: Extent, payloads: list[bytes] | Packed) -> Added:
    first_id, first_seq = extent.first_id, extent.first_seq
    return Added(first_id, first_seq, extent.created_at, extent.form, extent.uuids, payloads)


def extent_in(change: Added) -> Extent:
    given = change.payloads
    if isinstance(given, Packed):
        start = given.ends[0]
        payloads = [given.data[a - start : b - start] for a, b in pairwise(given.ends)]
    else:
        payloads = given
    first_id, first_seq = change.first_id, change.first_seq
    return Extent(first_id, first_seq, change.created_at, change.form, change.uuids, payloads)


def held(hold: Hold) -> Held:
    return Held(
        hold.row_id,
        hold.attempts,
        hold.kind,
        hold.receipt,
        hold.due,
        hold.error,
        hold.is_backing_off,
    )


def hold_in(change: Held) -> Hold:
    hold = Hold(change.row_id, change.attempts, change.due, change.receipt, change.kind)
    hold.error, hold.is_backing_off = change.error, change.is_backing_off
    return hold


def changes_for(segment: Segment) -> Iterator[list[Change]]:
    """Its live rows and their holds, in lists that are each quick to encode. A row's hold is in the
    same list as the row."""
    every = segment.holds(are_ready=True) + segment.holds(are_ready=False)
    holds = [held(unpacked(each)) for each in every]
    changes: list[Change] = []
    size = 0
    for start, stop in segment.live_runs():
        extent = segment.extent_with(start, stop, [])
        if extent.is_transient:
            continue
        if packed := segment.packed_payloads(start, stop):
            changes.append(added(extent, Packed(*packed)))
            continue
        first = start
        for index in range(start, stop):
            size += segment.bytes_in(index, index + 1)
            if size >= _BYTES_PER_LIST or index + 1 == stop:
                part, first = segment.extent(first, index + 1), index + 1
                changes.append(added(part, part.payloads))
            if size >= _BYTES_PER_LIST:
                last = segment.id_at(index)
                changes.extend([hold for hold in holds if hold.row_id <= last])
                yield changes
                changes, size, holds = [], 0, [hold for hold in holds if hold.row_id > last]
    changes.extend(holds)
    if changes:
        yield changes
