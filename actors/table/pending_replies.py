"""The replies that web clients are waiting for, and how a late one is known."""

import hashlib
import os
from typing import Final

from uniform.actors.rows.ids import RowId
from uniform.actors.rows.lanes import Lanes
from uniform.actors.rows.states import READY
from uniform.actors.runtime.ids import UuidSupply, spell_uuids
from uniform.grammar.values import decoder_of

REPLY_ID: Final = "u_reply_id"

_MARK_DIGITS: Final = 12
_read_reply_id: Final = decoder_of((REPLY_ID,))


class PendingReplies:
    """The end of a request's id is a keyed hash of the rest. So a reply to a client who has gone
    can be told from any other row, however late it comes, without remembering the client."""

    def __init__(self, lanes: Lanes, key: bytes = b"") -> None:
        self._lanes, self._uuids = lanes, UuidSupply()
        self.key = key or os.urandom(16)
        # The replies that have come for each id, whether or not they have been taken since.
        self._expected: dict[str, list[RowId]] = {}

    def open(self) -> str:
        stem = spell_uuids(self._uuids.take(1)).decode()[:-_MARK_DIGITS]
        self._expected[request_id := stem + self._mark(stem)] = []
        return request_id

    def has_reply_for(self, request_id: str) -> bool:
        come = self._expected.get(request_id, [])
        return any([self._lanes.state_of(row_id) is READY for row_id in come])

    def close(self, request_id: str) -> list[RowId]:
        return self._expected.pop(request_id, [])

    def late_among(self, arrivals: list[RowId]) -> list[RowId]:
        late = []
        for row_id in arrivals:
            if self._lanes.state_of(row_id) is not READY:
                continue
            reply_id = self._lanes.row(row_id).fields(False, _read_reply_id).get(REPLY_ID)
            if not isinstance(reply_id, str):
                continue
            if reply_id in self._expected:
                self._expected[reply_id].append(row_id)
            elif reply_id[-_MARK_DIGITS:] == self._mark(reply_id[:-_MARK_DIGITS]):
                late.append(row_id)
        return late

    def _mark(self, stem: str) -> str:
        return hashlib.blake2b(
            stem.encode(), key=self.key, digest_size=_MARK_DIGITS // 2
        ).hexdigest()
