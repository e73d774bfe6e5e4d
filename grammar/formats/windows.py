"""Daily time windows."""

import re
from datetime import datetime, timedelta, tzinfo
from functools import lru_cache

from msgspec import Struct

from uniform.grammar.errors import Code, UniformError, brief
from uniform.grammar.formats.times import zone_named

_TIME = re.compile(r"(?:[01]?[0-9]|2[0-3]):[0-5][0-9](?::00)?|24:00")
_MINUTE, _DAY = timedelta(minutes=1), timedelta(days=1)


class Window(Struct, frozen=True):
    """Minutes since midnight, the start included and the end not. It may wrap midnight.

    It opens once a day, even on a day when the clocks skip or repeat its times.
    """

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
        return _is_open(self, now // 60_000 * 60)


@lru_cache(maxsize=1024)
def _is_open(window: Window, second: int) -> bool:
    today = datetime.fromtimestamp(second, window.zone).replace(hour=0, minute=0)
    spans = (_span(window, today + days * _DAY) for days in (-1, 0, 1))
    return any(opens <= second < closes for opens, closes in spans)


def _span(window: Window, midnight: datetime) -> tuple[float, float]:
    """When the window of one day opens and closes, in seconds since the epoch."""
    start, end = midnight + window.start * _MINUTE, midnight + window.end * _MINUTE
    if window.end < window.start:
        end += _DAY
    opens = _first_reached(start)
    # A window whose start is skipped makes up for the time that it lost.
    at_least = min((end - start).total_seconds(), _skipped_seconds(start))
    return opens, max(_first_reached(end), opens + at_least)


def _first_reached(local: datetime) -> float:
    """When the clocks first show this time, or jump over it."""
    while _skipped_seconds(local):
        local += _MINUTE
    return local.replace(fold=0).timestamp()


def _skipped_seconds(local: datetime) -> float:
    """How far the clocks jump if they skip this time, or else 0. See PEP 495 for `fold`."""
    return max(local.replace(fold=0).timestamp() - local.replace(fold=1).timestamp(), 0)


def _minute(text: str, option: str) -> int:
    if not _TIME.fullmatch(text):
        cause = f'option {option} must be a time of day such as "09:00", not {brief(text)}'
        raise UniformError(Code.BAD_OPTION, cause, option)
    hours, minutes, *_ = map(int, text.split(":"))
    return hours * 60 + minutes


def _zone(name: str) -> tzinfo:
    if (zone := zone_named(name)) is None:
        cause = f'option TimeZone must be a name such as "Europe/Paris", not {brief(name)}'
        raise UniformError(Code.BAD_OPTION, cause, "TimeZone")
    return zone
