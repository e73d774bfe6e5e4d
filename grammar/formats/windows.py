"""Daily time windows."""

import re
from datetime import UTC, datetime, tzinfo
from zoneinfo import ZoneInfo

from msgspec import Struct

from uniform.grammar.errors import Code, UniformError, brief

_TIME = re.compile(r"(?:[01]?[0-9]|2[0-3]):[0-5][0-9](?::00)?|24:00")


class Window(Struct, frozen=True):
    """Minutes since midnight, the start included and the end not. It may wrap midnight."""

    start: int
    end: int
    zone: tzinfo

    @classmethod
    def of(cls, start_time: str, end_time: str, time_zone: str) -> "Window | None":
        zone = _zone(time_zone)
        if not (start_time or end_time):
            return None
        start, end = (
            _minute(start_time or "0:00", "StartTime"),
            _minute(end_time or "24:00", "EndTime"),
        )
        if start == end:
            raise UniformError(Code.BAD_OPTION, "StartTime and EndTime are the same", "EndTime")
        return cls(start, end, zone)

    def is_open(self, now: int) -> bool:
        local = datetime.fromtimestamp(now // 1000, self.zone)
        minute = local.hour * 60 + local.minute
        if self.start < self.end:
            return self.start <= minute < self.end
        return minute >= self.start or minute < self.end


def _minute(text: str, option: str) -> int:
    if not _TIME.fullmatch(text):
        cause = f'option {option} must be a time of day such as "09:00", not {brief(text)}'
        raise UniformError(Code.BAD_OPTION, cause, option)
    hours, minutes, *_ = map(int, text.split(":"))
    return hours * 60 + minutes


def _zone(name: str) -> tzinfo:
    try:
        return UTC if name == "UTC" else ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        cause = f'option TimeZone must be a name such as "Europe/Paris", not {brief(name)}'
        raise UniformError(Code.BAD_OPTION, cause, "TimeZone") from None
