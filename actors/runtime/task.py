"""Coroutines driven by messages and socket events, without the cost of a Deferred per step."""

from collections.abc import Awaitable, Coroutine, Iterator
from typing import Any, Final, TypeVar

from twisted.internet.defer import Deferred
from twisted.python.failure import Failure

T = TypeVar("T")


# Await this to suspend until the task is woken. Any event may do that, so wait in a loop.
# The iterator of a tuple yields once, as a generator would, but without running a frame.
WAKEUP: Final[Awaitable[None]] = type("Wakeup", (), {"__await__": (None,).__iter__})()


class Task:
    """Runs one coroutine at a time, which is what keeps its owner's work in order."""

    def __init__(self) -> None:
        self._parked: Iterator[None] | None = None

    def start(self, job: Coroutine[Any, Any, None]) -> None:
        self._parked = job.__await__()
        self.wake()

    def wake(self) -> None:
        job, self._parked = self._parked, None
        if job is not None:
            # Compiled, this is far quicker than a call of `next`.
            for _ in job:
                self._parked = job
                return

    async def until(self, work: Deferred[T]) -> T:
        outcomes: list[T | Failure] = []
        work.addBoth(outcomes.append).addCallback(lambda _: self.wake())
        while not outcomes:
            await WAKEUP
        if isinstance(outcome := outcomes[0], Failure):
            outcome.raiseException()
        return outcome
