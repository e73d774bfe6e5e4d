"""Replays the frames of a folder's files, in whichever formats they are."""

from typing import BinaryIO

import msgspec

from uniform.actors.journal import frames
from uniform.actors.journal.changes import ReadRecord
from uniform.actors.journal.format1 import Format1, is_format_1
from uniform.actors.journal.replay import Replay

decode_record = msgspec.msgpack.Decoder(ReadRecord).decode


class Reader:
    def __init__(self) -> None:
        self.has_old_files = False
        self._old = Format1()
        self._replay: Replay | None = None

    def replay(self) -> Replay:
        if self._replay is None:
            self._replay, self._old = self._old.converted(), Format1()
        return self._replay

    def read(self, file: BinaryIO, size: int, may_skip: bool) -> bool:
        """From the file's position on. Says whether the file ends as a complete one does.

        Raises Damage, also for a gap in the numbers of records unless they `may_skip`."""
        has_changes = True
        for offset, payload in frames.read_frames(file, size):
            try:
                if self._replay is None and is_format_1(payload):
                    self.has_old_files = True
                    has_changes = self._old.apply(payload)
                    continue
                record = decode_record(payload)
                is_next = record.number <= self.replay().last_record + 1
                if is_next or may_skip:
                    self.replay().apply(record)
            except Exception as fault:
                raise frames.Damage(offset, f"a record cannot be read: {fault}") from None
            if not (is_next or may_skip):
                raise frames.Damage(offset, f"the records before {record.number} are missing")
            has_changes = bool(record.changes)
        return not has_changes
