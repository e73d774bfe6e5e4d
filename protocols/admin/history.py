"""The last ten minutes of every table, so that a dashboard has something to plot when it opens."""

from array import array
from collections.abc import Iterable
from contextlib import suppress

from uniform.actors.session.execute import records
from uniform.actors.session.session import Session
from uniform.actors.shared.context import Context
from uniform.grammar.errors import UniformError
from uniform.grammar.statements import Show
from uniform.protocols.admin.survey import STATES

_SECONDS_APART = 2
_SAMPLES = 300


class _Series:
    """At each time, what a table held, and what came and went since the time before."""

    def __init__(self, samples: int) -> None:
        self.held, self.came, self.went = (array("q", [0] * samples) for _ in range(3))
        self._last = 0, 0

    def add(self, held: int, inserted: int) -> None:
        # A table that was dropped and made again starts its count afresh.
        came = max(inserted - self._last[1], 0)
        went, self._last = max(came + self._last[0] - held, 0), (held, inserted)
        for values, value in ((self.held, held), (self.came, came), (self.went, went)):
            values.append(value)
            del values[:-_SAMPLES]


class History:
    def __init__(self, context: Context) -> None:
        self._is_open = True
        self._times: list[float] = []
        self._series: dict[str, _Series] = {}
        self._session = Session(context, "dashboard history", lambda: self._is_open)
        self._session.mailbox.task.start(self._run())

    def close(self) -> None:
        self._is_open = False
        self._session.mailbox.interrupt()

    def of(self, tables: Iterable[str]) -> list[tuple[float, int, int, int]]:
        """For each time, what these tables held together, and what came and went since the last."""
        chosen = [
            (each.held, each.came, each.went) for each in map(self._series.get, tables) if each
        ]
        sums = [map(sum, zip(*columns)) for columns in zip(*chosen)]
        return list(zip(self._times, *sums)) if chosen else []

    async def _run(self) -> None:
        while self._is_open:
            # A sample that fails is left out. The sleep fails only when the history is closed.
            with suppress(UniformError):
                await self._sample()
            with suppress(UniformError):
                await self._session.mailbox.sleep(_SECONDS_APART)
        self._session.mailbox.close()

    async def _sample(self) -> None:
        tables, earlier = await records(self._session, Show("TABLES")), self._series
        self._series = {}
        for table in tables:
            series = earlier.get(table["Name"]) or _Series(len(self._times))
            self._series[table["Name"]] = series
            series.add(sum(table[state] for state in STATES), table["Inserted"])
        self._times = [*self._times[1 - _SAMPLES :], self._session.context.clock.wall_seconds()]
