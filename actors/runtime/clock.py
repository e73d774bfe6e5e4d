"""The one clock. Durations run on steady time, and wall time only stamps rows and places windows.

Steady time begins as wall time and then follows the monotonic clock, so it can be stored as a
deadline, and no step of the wall clock moves it.
"""

import time
from collections.abc import Callable
from typing import Any, Final

# A smaller change in the difference between the two clocks is only the time taken to read them.
_LEAST_STEP_MS: Final = 20


class Clock:
    def __init__(
        self,
        monotonic: Callable[[], float] = time.monotonic,
        wall: Callable[[], float] = time.time,
        stopwatch: Callable[[], float] = time.perf_counter,
    ) -> None:
        """`stopwatch` times work: it decides where turns and time slices end."""
        self._monotonic, self._wall, self.stopwatch = monotonic, wall, stopwatch
        self._origin = wall() - monotonic()
        self._skew_ms = self._skew_read_at = 0

    def seconds(self) -> float:
        return self._origin + self._monotonic()

    def ms(self) -> int:
        return int(self.seconds() * 1000)

    def wall_seconds(self) -> float:
        return self._wall()

    def wall_ms(self) -> int:
        return self.wall_at(self.ms())

    def wall_at(self, now: int) -> int:
        """The wall time at `now`, a steady time that was only just read."""
        if now != self._skew_read_at:
            self._skew_read_at = now
            skew_ms = round((self._wall() - self.seconds()) * 1000)
            if abs(skew_ms - self._skew_ms) >= _LEAST_STEP_MS:
                self._skew_ms = skew_ms
        return now + self._skew_ms

    def resume(self, steady_ms: int, skew_ms: int) -> None:
        """Goes on from an earlier process's last time, when its wall clock was `skew_ms` ahead.

        The wall clock says how long ago that was, but steady time never runs backwards."""
        now = max(self._wall() - skew_ms / 1000, steady_ms / 1000)
        self._origin, self._skew_read_at = now - self._monotonic(), 0


def use_monotonic_timers(reactor: Any) -> None:
    """Twisted's own timers follow the wall clock. Call this before any is set."""
    reactor.seconds = time.monotonic
