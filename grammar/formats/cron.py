"""A cron line. Its ticks are in seconds since the epoch."""

from collections.abc import Iterator
from datetime import datetime, tzinfo
from itertools import takewhile

from cronsim import CronSim, CronSimError

from uniform.grammar.errors import Code, UniformError, brief

_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}


class CronLine:
    def __init__(self, text: str, zone: tzinfo) -> None:
        self._line, self._zone = _NICKNAMES.get(text.strip().lower(), text), zone
        try:
            next(self.ticks_after(0))
        except (CronSimError, StopIteration) as failure:
            why = str(failure).lower() or "it never ticks"
            cause = f"option Cron must be such as '30 2 * * *', not '{brief(text)}': {why}"
            raise UniformError(Code.BAD_OPTION, cause, "Cron") from None

    def ticks_after(self, time: int) -> Iterator[int]:
        # From within an hour that summer time repeats, cronsim starts with that hour's first run.
        return (tick for tick in self._from(time, False) if tick > time)

    def last_tick_by(self, time: int) -> int:
        # Going backwards from within that hour, it can pass over the tick that is wanted.
        earlier = next((tick for tick in self._from(time + 1, True) if tick <= time), time)
        return max([earlier, *takewhile(time.__ge__, self.ticks_after(earlier))])

    def _from(self, time: int, is_backwards: bool) -> Iterator[int]:
        moments = CronSim(self._line, datetime.fromtimestamp(time, self._zone), is_backwards)
        return (int(moment.timestamp()) for moment in moments)
