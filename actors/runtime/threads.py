"""Blocking calls, made where they cannot stall the reactor."""

from collections.abc import Callable
from queue import SimpleQueue
from threading import Thread
from typing import Any, TypeVar

from twisted.internet.defer import Deferred

T = TypeVar("T")


class Threads:
    """Not the reactor's pool, which would wait at exit for a call that never ends. None starts
    before it is needed, since twistd forks."""

    def __init__(self, reactor: Any, most: int = 1) -> None:
        self._reactor, self._most, self._started = reactor, most, 0
        self._queue: SimpleQueue[Callable[[], object] | None] = SimpleQueue()

    @property
    def backlog(self) -> int:
        return self._queue.qsize()

    def post(self, job: Callable[[], object]) -> None:
        """For a job that raises nothing, and that nobody waits for."""
        if self._started < self._most:
            self._started += 1
            Thread(target=self._work, daemon=True).start()
        self._queue.put(job)

    def call(self, job: Callable[[], T], abort: Callable[[], None] = lambda: None) -> Deferred[T]:
        """Cancelling drops a job that has not begun. `abort` is to unblock one that has."""
        waiting = [job]

        # These annotations are quoted, or Python would work them out at every call.
        def cancel(_: "Deferred[T]") -> None:
            waiting.clear()
            abort()

        def settle(how: "Callable[[Any], None]", outcome: object) -> None:
            if not answer.called:
                how(outcome)

        def in_thread() -> None:
            try:
                for each in waiting:
                    self._reactor.callFromThread(settle, answer.callback, each())
            except Exception as failure:
                self._reactor.callFromThread(settle, answer.errback, failure)

        answer: Deferred[T] = Deferred(cancel)
        self.post(in_thread)
        return answer

    def close(self) -> None:
        for _ in range(self._started):
            self._queue.put(None)

    def _work(self) -> None:
        while job := self._queue.get():
            job()
            del job
