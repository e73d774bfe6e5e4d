"""Time limits on a worker's steps. Nearly all end in time, so they share one timer."""

from collections.abc import Coroutine, Generator
from math import inf
from types import coroutine
from typing import Any, TypeVar

from twisted.internet.defer import CancelledError, Deferred
from twisted.internet.interfaces import IDelayedCall, IReactorTime

T = TypeVar("T")


class TimedOut(Exception):
    pass


class _Step:
    __slots__ = ("awaited",)
    awaited: Deferred[Any]


class Timeouts:
    def __init__(self, clock: IReactorTime) -> None:
        self._clock = clock
        # Of the steps that are under way, and are not yet late.
        self._deadlines: dict[_Step, float] = {}
        self._timer: IDelayedCall | None = None
        self._timer_due = inf

    @coroutine
    def within(self, seconds: float, work: Coroutine[Any, Any, T]) -> Generator[Any, Any, T]:
        """Awaits the work, but cancels whatever that is waiting for at the limit. Raises TimedOut.

        This is `await work` spelt out, at a fraction of the cost of a Deferred and a timer."""
        step, deadline = _Step(), self._clock.seconds() + seconds
        self._deadlines[step] = deadline
        if deadline < self._timer_due:
            self._set_timer(deadline)
        try:
            step.awaited = work.send(None)
            while True:
                try:
                    result = yield step.awaited
                except Exception as failure:
                    step.awaited = work.throw(failure)
                else:
                    step.awaited = work.send(result)
        except StopIteration as end:
            value: T = end.value
            return value
        except CancelledError:
            if step in self._deadlines:
                raise
            raise TimedOut from None
        finally:
            self._deadlines.pop(step, None)

    def close(self) -> None:
        self._set_timer(inf)

    def _set_timer(self, due: float) -> None:
        if self._timer and self._timer.active():
            self._timer.cancel()
        self._timer_due = due
        if due < inf:
            self._timer = self._clock.callLater(max(due - self._clock.seconds(), 0), self._ring)

    def _ring(self) -> None:
        now = max(self._clock.seconds(), self._timer_due)
        late = [step for step, deadline in self._deadlines.items() if deadline <= now]
        self._set_timer(min([due for due in self._deadlines.values() if due > now], default=inf))
        for step in late:
            # To cancel one step may end another.
            if self._deadlines.pop(step, None) is not None:
                step.awaited.cancel()
