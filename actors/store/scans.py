"""One search for the ready rows that pass a condition's steady terms.

It skips what earlier searches have ruled out, and segments whose rows are all of the wrong age or
lack a text that is wanted. Of the other rows it decodes only the columns that are tested.
"""

import re
from collections.abc import Callable, Iterator
from typing import Any, Final

from uniform.actors.rows.holds import NEVER
from uniform.actors.rows.ids import MISS, RowId, lane_of
from uniform.actors.rows.lane import Lane
from uniform.actors.rows.segment import Segment
from uniform.actors.rows.states import GONE, READY
from uniform.actors.store.known_conditions import GivesWay, KnownCondition
from uniform.actors.store.store import Store
from uniform.grammar import expressions as ex
from uniform.grammar.errors import UniformError
from uniform.grammar.predicates import created_at
from uniform.grammar.values import BOOLEAN_WORDS, decoder_of, from_json, to_number

_READY: Final = int(READY)
_GONE: Final = int(GONE)
# So much is tested between two looks at the clock.
_STEP_BYTES: Final = 4096
_ROW_BYTES: Final = 32
# JSON can spell these characters only as they are, or as \u00XX.
_is_plain_text: Final = re.compile(r"[A-Za-z0-9 _.:@-]+").fullmatch


class Scan:
    """It yields the id of each row that passes. To be pausable, it also yields MISS now and then,
    or the negative of the id that it has come to."""

    def __init__(self, store: Store, known: KnownCondition) -> None:
        # Rows that were not created between these times may be left out.
        self.oldest, self.newest = -NEVER, NEVER
        self._lanes, self._known, self._time_slice = store.lanes, known, store.time_slice
        self._path = known.path_among(store.indexes.every)
        self._restarts = store.conditions.restarts if known.is_small else None
        # Whether the lane that is being walked has had only rows that can never pass.
        self._ruled_out = [False] * len(known.starts)
        self._decode: Callable[[bytes], Any] = from_json

    def onward(self, lane: Lane, start: RowId) -> Iterator[RowId]:
        known, number = self._known, lane_of(start)
        while known.returned:
            row_id = known.returned[-1]
            if self._lanes.state_of(row_id) is READY and self._passes(row_id):
                known.go_back_to(row_id)
            known.returned.pop()
            yield MISS
        if start <= known.starts[number] or start == lane.first():
            start, self._ruled_out[number] = max(start, known.starts[number]), True
        else:
            self._restarts = None
        if self._path is None:
            yield from self._walk(lane, start)
        else:
            for row_id in self._path.candidates(lane, start):
                if row_id == MISS:
                    yield MISS
                elif self._passes(row_id):
                    self._stop_ruling_out(row_id)
                    yield row_id
                else:
                    self._rule_out(row_id, 1)
                    yield -row_id
        if self._ruled_out[number]:
            known.starts[number] = lane.last_id + 1

    def _walk(self, lane: Lane, start: RowId) -> Iterator[RowId]:
        known, is_timed = self._known, self.oldest > -NEVER or self.newest < NEVER
        texts = [] if known.reads_stamp else _texts_wanted(known.steady)
        self._decode = decoder_of(known.columns) if known.is_small else from_json
        for segment in lane.segments_from(start):
            index = max(segment.index_from(start), segment.first_ready())
            if index == segment.size:
                continue
            if is_timed:
                while segment.timed < segment.size:
                    _note_some_times(segment)
                    yield MISS
                if segment.newest < self.oldest or segment.oldest > self.newest:
                    self._stop_ruling_out(MISS, lane_of(start))
                    continue
            if texts and segment.is_packed and _lacks_one_of(segment, texts):
                last = segment.id_at(segment.size - 1)
                self._rule_out(last, segment.ready)
                yield -last
                continue
            while index < segment.size:
                stop, passes = self._step(segment, index, is_timed)
                row_id = segment.id_at(stop - 1)
                if passes:
                    self._stop_ruling_out(row_id)
                else:
                    self._rule_out(row_id, stop - index)
                yield row_id if passes else -row_id
                index = stop

    def _step(self, segment: Segment, index: int, is_timed: bool) -> tuple[int, bool]:
        """Tests some rows. Gives the index after the last of them, and whether that one passed."""
        known, decode, test = self._known, self._decode, self._known.passes_steady
        left = _STEP_BYTES if known.is_small else 1
        while index < segment.size and left > 0:
            at, index = index, index + 1
            if segment.state_at(at) != _READY:
                continue
            if is_timed:
                time = segment.created_at(at)
                if time is not None and not self.oldest <= time <= self.newest:
                    self._stop_ruling_out(MISS, lane_of(segment.first_id))
                    continue
            text = segment.row_at(at).document() if known.reads_stamp else segment.columns_at(at)
            if test(decode(text)) is True:
                return index, True
            left -= len(text) + _ROW_BYTES
        return index, False

    def _passes(self, row_id: RowId) -> bool:
        known = self._known
        return known.passes_steady(self._lanes.row(row_id).fields(known.reads_stamp)) is True

    def _rule_out(self, last: RowId, count: int) -> None:
        """None of the rows up to this one has passed, and so many were looked at just now."""
        if self._ruled_out[lane_of(last)]:
            self._known.starts[lane_of(last)] = last + 1
        restarts = self._restarts
        if restarts is not None:
            restarts.rows_left -= count
            if restarts.rows_left > 0 and self._time_slice.is_over():
                restarts.note(self._known)
                raise GivesWay

    def _stop_ruling_out(self, row_id: RowId, number: int = -1) -> None:
        """At a row that passes, or in a lane where some are left out untested."""
        if number < 0:
            number = lane_of(row_id)
            if self._ruled_out[number]:
                self._known.starts[number] = row_id
        self._ruled_out[number], self._restarts = False, None


def _note_some_times(segment: Segment) -> None:
    """Up to the first row whose payload must be decoded for its time."""
    while segment.timed < segment.size:
        index, segment.timed = segment.timed, segment.timed + 1
        if segment.state_at(index) == _GONE:
            continue
        time = segment.created_at(index)
        if time is not None:
            segment.note_time(time)
            continue
        try:
            segment.note_time(created_at(segment.row_at(index).fields()))
        except UniformError:
            # Only a search that comes to this row is to fail.
            segment.oldest, segment.newest = -NEVER, NEVER
        return


def _texts_wanted(terms: list[ex.Condition]) -> list[bytes]:
    """Those that a column must equal, and that equal nothing but themselves."""
    texts: list[bytes] = []
    for term in terms:
        match term:
            case ex.Compare("=", ex.Column(_, None), ex.Constant(str(text))):
                if _is_plain_text(text) and to_number(text) is None and text not in BOOLEAN_WORDS:
                    texts.append(text.encode())
    return texts


def _lacks_one_of(segment: Segment, texts: list[bytes]) -> bool:
    if all([segment.mentions(text) for text in texts]):
        return False
    return not (segment.mentions(b"\\") and segment.mentions(b"\\u00"))
