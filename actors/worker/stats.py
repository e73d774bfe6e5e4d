"""What a worker has done, for SHOW WORKERS and the log."""

from collections.abc import Callable
from traceback import format_exc

from uniform.actors.runtime.clock import Clock
from uniform.actors.runtime.notes import Level
from uniform.actors.shared.logger import COMPLAINT_INTERVAL_MS
from uniform.actors.shared.secrets import versions_of
from uniform.actors.worker.pipeline import DeliveryError, PermanentError
from uniform.grammar.errors import internal_error
from uniform.grammar.formats.times import format_timestamp
from uniform.grammar.options.workers import WorkerOptions
from uniform.grammar.values import Fields

_LONGEST_CAUSE = 500


class WorkerStats:
    def __init__(self, clock: Clock, log: Callable[[Level, str], None]) -> None:
        self.runs = self.delivered = self.failed = self.retried = self.diverted = 0
        self._clock, self._log, self._seconds = clock, log, 0.0
        self._last_error, self._last_error_at = "", 0
        # What had been delivered and diverted at the last error, and whether that was a row's own.
        self._delivered_at_error = self._diverted_at_error = -1
        self._was_permanent = False
        self._quiet_until: dict[str, int] = {}

    def configure(self, options: WorkerOptions) -> None:
        self._target_ms, self._secrets = options.latency_target_ms, options.secrets()

    @property
    def is_failing(self) -> bool:
        """No row has been delivered since the last error. A row that was refused for good, and
        has moved to DestTable, is dealt with."""
        is_dealt_with = self._was_permanent and self.diverted > self._diverted_at_error
        return self.delivered == self._delivered_at_error and not is_dealt_with

    def status(self) -> Fields:
        return {
            "Runs": self.runs,
            "Delivered": self.delivered,
            "Failed": self.failed,
            "Diverted": self.diverted,
            "Retried": self.retried,
            "DeliveringMs": round(self._seconds * 1000),
            "LastError": self._last_error,
            "LastErrorAt": format_timestamp(self._last_error_at) if self._last_error else None,
        }

    def told(self, failure: DeliveryError) -> str:
        """A cause may quote the destination, which may quote a password back or say anything."""
        text = failure.cause
        for secret in self._secrets:
            for version in versions_of(secret):
                text = text.replace(version, "***")
        return "".join(char if char.isprintable() else " " for char in text[:_LONGEST_CAUSE])

    def note(self, failure: DeliveryError) -> None:
        self._last_error, self._last_error_at = self.told(failure), self._clock.wall_ms()
        self._delivered_at_error, self._diverted_at_error = self.delivered, self.diverted
        self._was_permanent = isinstance(failure, PermanentError)
        self._complain("error", Level.ERROR, self._last_error)

    def note_source_answers(self) -> None:
        """After it had failed to."""
        self._delivered_at_error = -1

    def note_about_dest(self, failure: DeliveryError) -> None:
        first_cause = self._last_error.partition("; and DestTable")[0]
        self.note(PermanentError(f"{first_cause}; and DestTable refused the row: {failure.cause}"))

    def fault(self) -> DeliveryError:
        """For an exception that nobody expected, while it is being handled."""
        self._complain("fault", Level.CRIT, format_exc())
        return DeliveryError.of(internal_error())

    def timed(self, seconds: float) -> None:
        self._seconds += seconds
        if 0 <= self._target_ms < seconds * 1000:
            text = f"a delivery took {seconds * 1000:.3f} ms; target {self._target_ms:g} ms"
            self._complain("latency", Level.ERROR, text)

    def _complain(self, topic: str, level: Level, text: str) -> None:
        if (now := self._clock.ms()) >= self._quiet_until.get(topic, 0):
            self._quiet_until[topic] = now + COMPLAINT_INTERVAL_MS
            self._log(level, text)
