"""Timestamps: milliseconds since the epoch inside, RFC 3339 in UTC outside."""

from datetime import UTC, datetime, timedelta
from functools import lru_cache

from uniform.grammar.errors import Code, UniformError, brief
from uniform.grammar.values import Value, to_text

_EPOCH = datetime.fromtimestamp(0, UTC)
_MILLISECOND = timedelta(milliseconds=1)


def parse_timestamp(value: Value, what: str) -> int:
    text = to_text(value)
    try:
        moment = datetime.fromisoformat(text.upper() if isinstance(value, str) else "")
    except ValueError:
        cause = f"{what} must be a timestamp such as '2024-01-31 09:00:00', not {brief(text)}"
        raise UniformError(Code.BAD_VALUE, cause, brief(text)) from None
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) // _MILLISECOND


def format_timestamp(ms: int) -> str:
    return f"{_format_second(ms // 1000)}.{ms % 1000:03}Z"


@lru_cache(maxsize=1)
def _format_second(second: int) -> str:
    return f"{datetime.fromtimestamp(second, UTC):%Y-%m-%dT%H:%M:%S}"
