"""Begins a backup: the files of a data folder, made of a snapshot and the records sealed meanwhile.

Nothing is read from the log, so it is the same with any log or none.
"""

from collections.abc import Iterator
from itertools import chain

from msgspec.structs import replace

from uniform.actors.journal import frames
from uniform.actors.journal.changes import Record
from uniform.actors.journal.folder import snapshot_file
from uniform.actors.journal.journal import Journal
from uniform.actors.journal.pieces import JOURNAL_NAME, SNAPSHOT_NAME, Piece, in_pieces
from uniform.actors.journal.secret_store import SECRETS_NAME
from uniform.actors.messages.results import Rows, report
from uniform.actors.runtime.memory import draining
from uniform.actors.session.snapshots import gather_snapshot
from uniform.actors.session.state import SessionState
from uniform.grammar.errors import Code, UniformError, no_such
from uniform.grammar.limits import MAX_BACKUP_RECORD_BYTES


class _Follower:
    """Keeps the records that are sealed from now on, until they come to too much."""

    def __init__(self, journal: Journal) -> None:
        self.frames, self.size = [frames.OPENING], 0
        self._journal = journal
        journal.follow(self._keep)

    def stop(self) -> None:
        self._journal.unfollow(self._keep)

    def _keep(self, record: Record) -> None:
        self.frames.append(frames.frame(record))
        self.size += len(self.frames[-1])
        if self.size > MAX_BACKUP_RECORD_BYTES:
            self.frames = []
            self.stop()


async def begin_backup(session: SessionState, tables: list[str]) -> Rows:
    """Raises UniformError. The answer says roughly how much there will be to read."""
    context, number = session.context, session.mailbox.number
    for name in tables:
        if name not in session.directory.queues:
            raise no_such("Table", name, session.directory.queues)
    context.backups.reserve(number, lambda: not session.limits.hung_up)
    try:
        context.backups.offer(number, await _gather(session, set(tables) or None))
    except Exception:
        context.backups.drop(number)
        raise
    return report([{"Bytes": context.sizes.snapshot_bytes()}])


async def _gather(session: SessionState, only: set[str] | None) -> Iterator[Piece]:
    journal, secrets = session.context.journal, session.context.secrets
    first, follower = journal.empty_record(), _Follower(journal)
    try:
        tables = await gather_snapshot(session, only)
        if journal.log is None:
            # A transaction may have begun before its tables were recording their changes.
            journal.append(0, [])
        # This also waits for a transaction that some of the tables have seen a part of.
        await session.mailbox.until_committed(journal.latest)
    except OSError as failure:
        raise UniformError(Code.INTERNAL, str(failure.strerror)) from None
    finally:
        follower.stop()
    if not follower.frames:
        cause = f"over {MAX_BACKUP_RECORD_BYTES} bytes changed while the tables were being copied"
        raise UniformError(Code.NO_ROOM, f"{cause}; try again")
    last = journal.empty_record()
    follower.frames.append(frames.frame(replace(last, number=last.number + 1)))
    files = {} if only or not secrets.texts else {SECRETS_NAME: secrets.as_file()}
    await session.mailbox.until_committed(last.number)
    return chain(
        files.items(),
        in_pieces(JOURNAL_NAME, draining(follower.frames)),
        in_pieces(SNAPSHOT_NAME, snapshot_file(first, tables)),
    )
