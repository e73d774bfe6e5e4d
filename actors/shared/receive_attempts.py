"""SQS receives that may be asked for again, by their ReceiveRequestAttemptId."""

from collections import OrderedDict

from uniform.grammar.limits import LIMITS

_ATTEMPT_SECONDS = 300


class Attempt:
    def __init__(self, name: str, until: float, rows: dict[bytes, bytes]) -> None:
        # The rows are by receipt, as they were delivered.
        self.name, self.until, self.rows = name, until, rows


class ReceiveAttempts:
    def __init__(self) -> None:
        self._by_name: OrderedDict[str, Attempt] = OrderedDict()
        self._by_receipt: dict[bytes, Attempt] = {}
        self._bytes = 0

    def find(self, name: str, now: float) -> Attempt | None:
        attempt = self._by_name.get(name)
        return attempt if attempt and attempt.until > now else None

    def remember(self, name: str, rows: dict[bytes, bytes], now: float) -> None:
        self._forget(self._by_name.get(name))
        self._by_name[name] = attempt = Attempt(name, now + _ATTEMPT_SECONDS, rows)
        self._by_receipt.update(dict.fromkeys(rows, attempt))
        self._bytes += sum(map(len, rows.values()))
        while (oldest := next(iter(self._by_name.values()))) is not attempt:
            if oldest.until > now and self._bytes <= LIMITS.request_bytes:
                break
            self._forget(oldest)

    def note_used(self, receipt: bytes) -> None:
        """Its receiver evidently got the answer."""
        if receipt in self._by_receipt:
            self._forget(self._by_receipt[receipt])

    def _forget(self, attempt: Attempt | None) -> None:
        if attempt:
            del self._by_name[attempt.name]
            for receipt, row in attempt.rows.items():
                del self._by_receipt[receipt]
                self._bytes -= len(row)
