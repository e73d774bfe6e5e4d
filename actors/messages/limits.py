"""What a server, a session or a table imposes on a query."""

from msgspec import Struct


class QueryLimits(Struct, frozen=True):
    """None means no limit."""

    limit: int | None = None
    offset: int = 0
    scan_ms: int | None = None
    hung_up: bool = False

    @classmethod
    def of(cls, force_limit: int, force_offset: int, max_scan_time_ms: int) -> "QueryLimits":
        limit = None if force_limit < 0 else force_limit
        return cls(limit, max(force_offset, 0), max_scan_time_ms or None)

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
