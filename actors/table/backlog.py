"""The order in which a table actor takes its messages.

A message may be a long job. That runs in slices with other actors' work in between, and this
actor's other messages wait in its backlog. So they do while a transaction has the table locked.
But a search that has found nothing yet gives way: it goes to the end of the backlog after each
slice.
"""

from collections import deque
from collections.abc import Callable, Iterator
from typing import Final

from msgspec.structs import replace
from thespian.actors import (
    ActorAddress,
    ActorExitRequest,
    DeadEnvelope,
    PoisonMessage,
    WakeupMessage,
)

from uniform.actors.messages.envelopes import Batch, Wait
from uniform.actors.messages.notices import Cancel, Withdraw
from uniform.actors.messages.runs import Run
from uniform.actors.table.dispatcher import Job, TableDispatcher
from uniform.actors.table.merging import MOST_MERGED, Asked, lone_run
from uniform.actors.table.outbox import Outbox
from uniform.grammar.formats.buffers import buffer_of

_GO_ON: Final = "go on"
# A client that closes sooner into its own job may only have finished sending, as `nc -N` does.
_PAUSES_TO_GIVE_UP: Final = 50


class Backlog:
    def __init__(
        self,
        main: TableDispatcher,
        outbox: Outbox,
        address: ActorAddress,
        wake_after: Callable[[float, object], None],
        open_buffer: Callable[[], TableDispatcher],
        next_message: Callable[[], object],
    ) -> None:
        """`next_message` gives the one that this actor is sure to get next, or None."""
        self._next_message = next_message
        # The batches that are to be merged with the next message, and the command of that.
        self._merged: list[Asked] = []
        self._coming: Run | None = None
        self._main, self._outbox, self._address = main, outbox, address
        self._wake_after, self._open_buffer = wake_after, open_buffer
        self._buffer: TableDispatcher | None = None
        self._name, self._buffer_name = main.table.name, buffer_of(main.table.name)
        self._time_slice, self._activity = main.table.time_slice, main.table.activity
        self._waiting: deque[tuple[object, ActorAddress]] = deque()
        # The job that is paused, and the message that it is for, if any.
        self._job: Iterator[None] | None = None
        self._current: tuple[object, ActorAddress] | None = None
        self._pauses = 0
        self._is_idle, self._has_wakeup = True, False
        # The dispatcher has done what fell due before the first of the waiting messages.
        self._is_caught_up = False
        # A batch of a transaction over several tables is here, and nothing may pause until it ends.
        self._is_rushing = False

    def receive(self, message: object, sender: ActorAddress) -> None:
        if self._is_idle and isinstance(message, Batch):
            run = self._coming or lone_run(message, None)
            if run is not None and len(self._merged) < MOST_MERGED:
                self._coming = lone_run(self._next_message(), run)
                if self._coming is not None:
                    self._merged.append((message, sender))
                    return
            dispatcher = self._dispatcher_of(message.statements[0].table)
            if self._merged:
                self._receive_merged(dispatcher, (message, sender))
                return
            if not (dispatcher.waiters.waiting and dispatcher.is_behind()):
                job = dispatcher.receive_batch(message, sender)
                if job is not None:
                    self._is_rushing = message.is_urgent
                    self.start(job, (message, sender))
                return
        elif self._is_idle and isinstance(message, Wait):
            dispatcher = self._dispatcher_of(message.table)
            if dispatcher.wait_if_empty(message, sender):
                return
        if type(message) is ActorExitRequest:
            self._close()
            return
        if type(message) is Cancel:
            self._cancel(sender)
            return
        if isinstance(message, WakeupMessage) and message.payload == _GO_ON:
            self._has_wakeup = False
        elif _holds_lock(message):
            self._waiting.insert(self._count_ahead_of_the_lock(), (message, sender))
        else:
            self._waiting.append((message, sender))
        self._is_rushing |= isinstance(message, Batch) and message.is_urgent
        if self._is_rushing or not self._has_wakeup:
            self._work()

    def _receive_merged(self, dispatcher: TableDispatcher, last: Asked) -> None:
        asked, self._merged, self._coming = self._merged, [], None
        asked.append(last)
        answered, job = dispatcher.receive_together(asked)
        self._waiting.extend(asked[answered:])
        if job is not None or self._waiting:
            self.start(job, None)

    def start(self, job: Job | None, message: tuple[object, ActorAddress] | None) -> None:
        self._begin(job, message)
        self._work()

    def _close(self) -> None:
        self._outbox.discard_changes()
        for dispatcher in (self._main, self._buffer):
            if dispatcher:
                dispatcher.close()
        self._activity.busy_tables.discard(self._name)
        for message, sender in self._waiting:
            self._outbox.send(sender, DeadEnvelope(self._address, message))
        self._job = None
        self._waiting.clear()

    def _work(self) -> None:
        # No client is let in before the playbook has run, so there is nobody to pause for.
        may_pause = not (self._is_rushing or self._activity.is_starting)
        is_paused = False
        self._time_slice.begin()
        try:
            while not is_paused and (self._job is not None or self._begin_next()):
                is_paused = self._run_job(may_pause)
        except Exception:
            if self._current:
                self._outbox.send(self._current[1], PoisonMessage(self._current[0]))
            self._job, self._current, is_paused = None, None, len(self._waiting) > 0
            raise
        finally:
            self._is_idle = not (is_paused or self._waiting or self._main.table.is_locked)
            self._is_rushing &= len(self._waiting) > 0
            if not is_paused:
                self._activity.busy_tables.discard(self._name)
            elif not self._has_wakeup:
                self._has_wakeup = True
                self._activity.busy_tables.add(self._name)
                self._wake_after(0, _GO_ON)

    def _run_job(self, may_pause: bool) -> bool:
        """Whether the actor is to pause, in the job or after it."""
        for _ in self._job or ():
            self._outbox.pack_changes()
            if may_pause:
                self._pauses += 1
                return True
            self._time_slice.begin()
        self._job = self._current = None
        self._take_back(self._main)
        if self._buffer is not None:
            self._take_back(self._buffer)
        return may_pause and len(self._waiting) > 0 and self._time_slice.is_over()

    def _take_back(self, dispatcher: TableDispatcher) -> None:
        if dispatcher.gave_way is not None:
            self._waiting.append(dispatcher.gave_way)
            dispatcher.gave_way = None

    def _begin_next(self) -> bool:
        """Whether there was a message that could be taken."""
        if not self._waiting:
            return False
        message, sender = self._waiting[0]
        if self._main.table.is_locked and not _holds_lock(message):
            return False
        self._current = self._waiting.popleft()
        dispatcher = self._dispatcher_of(_table_named_in(message))
        job = None if self._is_caught_up else dispatcher.catch_up()
        self._is_caught_up = job is not None
        if job is not None:
            self._waiting.appendleft(self._current)
            self._begin(job, None)
            return True
        if isinstance(message, Batch):
            job = dispatcher.receive_batch(message, sender)
        else:
            job = dispatcher.receive(message, sender)
        self._begin(job, self._current)
        return True

    def _begin(self, job: Job | None, message: tuple[object, ActorAddress] | None) -> None:
        self._job, self._current = job.__await__() if job else None, message
        self._pauses, self._time_slice.is_cancelled = 0, False

    def _count_ahead_of_the_lock(self) -> int:
        """How many of the waiting messages are taken even while the table is locked."""
        for at, (message, _) in enumerate(self._waiting):
            if not _holds_lock(message):
                return at
        return len(self._waiting)

    def _cancel(self, asker: ActorAddress) -> None:
        for message, sender in [*self._waiting, self._current] if self._current else self._waiting:
            if isinstance(message, Batch) and sender == asker:
                restarts = self._dispatcher_of(_table_named_in(message)).restarted.get(message)
                if restarts is not None and restarts.count < _PAUSES_TO_GIVE_UP:
                    continue
                message.limits = replace(message.limits, hung_up=True)
                is_current = self._current is not None and message is self._current[0]
                self._time_slice.is_cancelled |= is_current and self._pauses >= _PAUSES_TO_GIVE_UP

    def _dispatcher_of(self, table: str) -> TableDispatcher:
        if table != self._buffer_name:
            return self._main
        self._buffer = self._open_buffer()
        return self._buffer


def _holds_lock(message: object) -> bool:
    return isinstance(message, Batch) and message.holds_lock


def _table_named_in(message: object) -> str:
    if isinstance(message, Batch):
        return message.statements[0].table
    if isinstance(message, Wait):
        return message.table
    if isinstance(message, WakeupMessage):
        return str(message.payload[0])
    return message.table if isinstance(message, Withdraw) else ""
