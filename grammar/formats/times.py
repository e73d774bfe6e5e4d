"""Timestamps: milliseconds since the epoch inside, RFC 3339 outside. Without a zone, one is UTC."""

import re
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from decimal import Decimal
from functools import lru_cache
from zoneinfo import ZoneInfo

from uniform.grammar.errors import Code, UniformError, brief
from uniform.grammar.values import Value, to_text

# Uniform's own columns that hold a time.
TIME_COLUMNS = ("u_created_at", "u_run_at")
COMPARED_AS_TIMES = (*TIME_COLUMNS, "u_due_at", "u_tick_at")

EPOCH = datetime.fromtimestamp(0, UTC)
_MILLISECOND = timedelta(milliseconds=1)
# From 2001 to 9999. A lower number is more likely a date, as 20240101; a higher one, ms.
_FIRST_SECOND, _LAST_SECOND = 10**9, 253_402_300_799
_OFFSET = re.compile(r"([+-])(0?[0-9]|1[0-4]):([0-5][0-9])")


def parse_timestamp(value: Value, what: str) -> int:
    moment = _in_utc(value)
    if moment is None:
        shown = brief(to_text(value))
        cause = f"{what} must be a timestamp such as '2024-01-31 09:00:00', not {shown}"
        raise UniformError(Code.BAD_VALUE, cause, shown)
    return (moment - EPOCH) // _MILLISECOND


def spelt_as_time(column: str, value: Value) -> Value:
    """`u_run_at` may also be seconds since the epoch. Any other value stays as it is."""
    if column != "u_run_at" or isinstance(value, bool) or not isinstance(value, (int, Decimal)):
        return value
    return format_timestamp(int(value * 1000)) if _FIRST_SECOND <= value <= _LAST_SECOND else value


def sortable_time(value: Value) -> str | None:
    """One spelling for each instant, which sorts as instants do. None if it is not a time."""
    moment = _in_utc(value)
    return None if moment is None else moment.isoformat(timespec="microseconds")


def with_offset(value: Value, zone: tzinfo) -> Value:
    """A time that names no zone gets this one's offset. Any other value stays as it is."""
    moment = _as_written(value)
    return value if moment is None or moment.tzinfo else moment.replace(tzinfo=zone).isoformat()


def format_timestamp(ms: int) -> str:
    return f"{_format_second(ms // 1000)}.{ms % 1000:03}Z"


def format_in_zone(ms: int, zone: tzinfo) -> str:
    return (EPOCH + ms * _MILLISECOND).astimezone(zone).isoformat(timespec="milliseconds")


def zone_named(name: str) -> tzinfo | None:
    """None unless it is UTC or a name such as Europe/Paris."""
    try:
        return UTC if name == "UTC" else ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        return None


def session_zone(text: str) -> tzinfo:
    """As MySQL's time_zone spells one. SYSTEM is UTC, whatever the machine is set to."""
    if offset := _OFFSET.fullmatch(text):
        ahead = timedelta(hours=int(offset[2]), minutes=int(offset[3]))
        return timezone(-ahead if offset[1] == "-" else ahead)
    zone = UTC if text.upper() in ("SYSTEM", "UTC") else zone_named(text)
    if zone is None:
        cause = f"time_zone must be such as '+02:00' or 'Europe/Paris', not {brief(text)}"
        raise UniformError(Code.BAD_VALUE, cause, brief(text))
    return zone


def _as_written(value: Value) -> datetime | None:
    try:
        return datetime.fromisoformat(value.upper()) if isinstance(value, str) else None
    except ValueError:
        return None


def _in_utc(value: Value) -> datetime | None:
    """None also if that falls outside the years 1 to 9999."""
    moment = _as_written(value)
    try:
        return moment and (moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC))
    except OverflowError:
        return None


@lru_cache(maxsize=1)
def _format_second(second: int) -> str:
    return datetime.fromtimestamp(second, UTC).isoformat().removesuffix("+00:00")
