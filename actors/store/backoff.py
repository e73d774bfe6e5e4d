"""How long a row rests after a delivery that failed."""

from zlib import crc32

from uniform.actors.rows.ids import RowId
from uniform.grammar.options.tables import TableOptions

_MOST_DOUBLINGS = 40


class Backoff:
    def __init__(self, options: TableOptions) -> None:
        self._first_ms, self._most_ms = options.backoff_ms, options.max_backoff_ms
        self._jitter = options.backoff_jitter

    def ms_after(self, row_id: RowId, attempts: int) -> int:
        """The jitter is not random, so that a lease which lapses again after a restart agrees."""
        full = min(self._first_ms << min(max(attempts - 1, 0), _MOST_DOUBLINGS), self._most_ms)
        share = crc32(b"%d %d" % (row_id, attempts)) / 2**32
        return full - int(full * self._jitter * share)
