"""The replies that web clients are waiting for, and how a late one is known."""

import hashlib
import os
from uuid import uuid4

from uniform.actors.rows.entries import Entry, fields_of

_MARK_DIGITS = 12


class PendingReplies:
    """The end of a request's id is a keyed hash of the rest. So a reply to a client who has gone
    can be told from any other row, however late it comes, without remembering the client."""

    def __init__(self, key: bytes = b"") -> None:
        self.key = key or os.urandom(16)
        # The replies that have come for each id, whether or not they have been taken since.
        self._expected: dict[str, list[Entry]] = {}

    def open(self) -> str:
        stem = str(uuid4())[:-_MARK_DIGITS]
        self._expected[request_id := stem + self._mark(stem)] = []
        return request_id

    def close(self, request_id: str) -> list[Entry]:
        return self._expected.pop(request_id, [])

    def late_among(self, arrivals: list[Entry]) -> list[Entry]:
        late = []
        for entry in arrivals:
            reply_id = fields_of(entry).get("u_reply_id")
            if not isinstance(reply_id, str):
                continue
            if reply_id in self._expected:
                self._expected[reply_id].append(entry)
            elif reply_id[-_MARK_DIGITS:] == self._mark(reply_id[:-_MARK_DIGITS]):
                late.append(entry)
        return late

    def _mark(self, stem: str) -> str:
        return hashlib.blake2b(
            stem.encode(), key=self.key, digest_size=_MARK_DIGITS // 2
        ).hexdigest()
