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


class History:
    def __init__(self, context: Context) -> None:
        self._is_open = True
        self._times: list[float] = []
        # For each table, what it held and what it had taken in, ending at the latest time.
        self._series: dict[str, tuple[array[int], array[int]]] = {}
        self._session = Session(context, "dashboard history", lambda: self._is_open)
        self._session.mailbox.task.start(self._run())

    def close(self) -> None:
        self._is_open = False
        self._session.mailbox.interrupt()

    def of(self, tables: Iterable[str]) -> list[tuple[float, int, int, int]]:
        """For each time, what these tables held together, and what came and went since the last."""
        held, came, went = ([0] * len(self._times) for _ in range(3))
        for depths, totals in filter(None, map(self._series.get, tables)):
            for at in range(-len(depths), 0):
                held[at] += depths[at]
                # A table that was dropped and made again starts its count afresh.
                if at > -len(depths) and (new := totals[at] - totals[at - 1]) >= 0:
                    came[at] += new
                    went[at] += max(new + depths[at - 1] - depths[at], 0)
        return list(zip(self._times, held, came, went))

    async def _run(self) -> None:
        with suppress(UniformError):
            while True:
                await self._sample()
                await self._session.mailbox.sleep(_SECONDS_APART)
        self._session.mailbox.close()

    async def _sample(self) -> None:
        tables, earlier = await records(self._session, Show("TABLES")), self._series
        self._times = [*self._times[1 - _SAMPLES :], self._session.context.clock.wall_seconds()]
        self._series = {
            t["Name"]: earlier.get(t["Name"]) or (array("q"), array("q")) for t in tables
        }
        for table in tables:
            values = sum(table[state] for state in STATES), table["Inserted"]
            for series, value in zip(self._series[table["Name"]], values):
                series.append(value)
                del series[:-_SAMPLES]
