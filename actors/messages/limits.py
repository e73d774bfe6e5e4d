"""What a server, a session or a table imposes on a query."""

from functools import lru_cache

from msgspec import Struct


class QueryLimits(Struct, frozen=True):
    """None means no limit."""

    limit: int | None = None
    offset: int = 0
    scan_ms: int | None = None
    hung_up: bool = False

    def within(self, other: "QueryLimits") -> "QueryLimits":
        return QueryLimits(
            least(self.limit, other.limit),
            max(self.offset, other.offset),
            least(self.scan_ms, other.scan_ms),
            self.hung_up or other.hung_up,
        )


def least(first: int | None, second: int | None) -> int | None:
    return second if first is None or (second is not None and second < first) else first


NO_LIMITS = QueryLimits()


@lru_cache(maxsize=64)
def limits_of(force_limit: int, force_offset: int, max_scan_time_ms: int) -> QueryLimits:
    """From options. If they impose nothing, it is NO_LIMITS itself."""
    limit = None if force_limit < 0 else force_limit
    limits = QueryLimits(limit, max(force_offset, 0), max_scan_time_ms or None)
    return NO_LIMITS if limits == NO_LIMITS else limits
