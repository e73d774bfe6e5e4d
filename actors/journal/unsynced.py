"""Tells what a power cut did to the unsynced end of the journal from damage to what was safe.

A disk writes pages in any order, so one that it never wrote can read as zeros before intact ones.
"""

from mmap import PROT_READ, mmap
from pathlib import Path

import msgspec

from uniform.actors.journal import frames
from uniform.actors.journal.changes import Record

_SECTOR = 512


class _Outline(Record, array_like=True, gc=False):
    changes: list[msgspec.Raw]  # type: ignore[assignment]


_decode = msgspec.msgpack.Decoder(_Outline).decode


def is_unsynced_end(files: list[Path], offset: int, last_record: int) -> bool:
    """Whether the damage at this offset of the first file, which follows `last_record`, is a sector
    of zeros that no later record knows to have been synced."""
    for path in files:
        if not path.exists() or path.suffix != ".journal":
            return False
        if path.stat().st_size == 0:
            continue
        with path.open("rb") as file, mmap(file.fileno(), 0, prot=PROT_READ) as data:
            is_first, damage_end = path is files[0], len(data)
            for at, payload in frames.whole_frames_in(data, offset if is_first else 0):
                damage_end = min(damage_end, at)
                if not _was_written_before_sync(payload, last_record + 1):
                    return False
            if is_first and not _has_unwritten_sector(data, offset, damage_end):
                return False
    return True


def _was_written_before_sync(payload: bytes, number: int) -> bool:
    try:
        record = _decode(payload)
    except msgspec.DecodeError:
        return False
    # One without changes is written at a clean stop, which syncs all.
    return bool(record.changes) and record.number - record.unsynced < number


def _has_unwritten_sector(data: mmap, start: int, stop: int) -> bool:
    """The first of them may begin with what was synced."""
    return any(
        not data[max(at, start) : at + _SECTOR].strip(b"\0")
        for at in range(start - start % _SECTOR, stop, _SECTOR)
    )
