"""When a worker may act: its frequency, its daily window, and what its destination asks for."""

from collections.abc import Callable
from typing import Any, TypeVar

from twisted.internet.defer import CancelledError, Deferred
from twisted.internet.interfaces import IReactorTime
from twisted.internet.task import deferLater

from uniform.grammar.options.workers import WorkerOptions

T = TypeVar("T")

_LONGEST_RETRY_AFTER = 3600
_MOST_DOUBLINGS = 8


class Schedule:
    """Every wait goes through here, so that stopping can cut them all short."""

    def __init__(
        self, options: WorkerOptions, clock: IReactorTime, now: Callable[[], float]
    ) -> None:
        self.is_stopped, self.is_paused = False, options.paused
        self._until_resumed: list[Deferred[None]] = []
        self._options, self._clock, self._now = options, clock, now
        self._window = options.window()
        self._not_before = self._retry_after = 0.0
        self._waits: set[Deferred[Any]] = set()

    @property
    def is_open(self) -> bool:
        return self._window is None or self._window.is_open(int(self._now() * 1000))

    def pause(self, is_paused: bool) -> None:
        self.is_paused = is_paused
        while self._until_resumed and not (self.is_paused or self.is_stopped):
            self._until_resumed.pop().callback(None)

    def stop(self) -> None:
        self.is_stopped = True
        for wait in list(self._waits):
            wait.cancel()

    async def unless_stopped(self, wait: Deferred[T]) -> T:
        if self.is_stopped:
            wait.cancel()
        self._waits.add(wait)
        try:
            return await wait
        finally:
            self._waits.discard(wait)

    async def sleep(self, seconds: float) -> None:
        if seconds > 0:
            await self.unless_stopped(deferLater(self._clock, seconds))
        if self.is_stopped:
            raise CancelledError

    async def until_welcome(self) -> None:
        """Until any Retry-After has passed."""
        if self.is_stopped:
            raise CancelledError
        while (left := self._not_before - self._clock.seconds()) > 0:
            await self.sleep(left)

    async def until_open(self) -> None:
        await self.until_welcome()
        while self.is_paused or not self.is_open:
            if self.is_paused:
                self._until_resumed.append(Deferred())
                await self.unless_stopped(self._until_resumed[-1])
            else:
                await self.sleep(self.rest_of_minute())

    def rest_of_minute(self) -> float:
        """Windows open and close on the minute."""
        return max(60 - self._now() % 60, 0.001)

    def hold_off(self, seconds: float) -> None:
        until = self._clock.seconds() + min(seconds, _LONGEST_RETRY_AFTER)
        self._not_before = max(self._not_before, until)

    def obey_retry_after(self, seconds: float) -> None:
        self.hold_off(seconds)
        self._retry_after = self._not_before if seconds else self._retry_after

    @property
    def seconds_throttled(self) -> float:
        """What is left of the pause that the destination asked for."""
        return max(self._retry_after - self._clock.seconds(), 0)

    def backoff(self, failures: int) -> float:
        """Seconds to wait after this many failures in a row."""
        return self._options.retry_delay_ms / 1000 * (1 << min(failures - 1, 5))

    def rest_ms(self, attempt: int) -> int:
        """How long a row that failed stays out of the way: always several runs."""
        step = max(self._options.retry_delay_ms, self._options.frequency_ms)
        return step << min(attempt + 1, _MOST_DOUBLINGS)
