"""An HTTP or FastCGI answer, and what its status means for a delivery."""

from contextlib import suppress
from datetime import UTC
from email.utils import parsedate_to_datetime
from time import time

from msgspec import Struct

from uniform.actors.worker.pipeline import DeliveryError, PermanentError, TransientError
from uniform.grammar.formats.statuses import REASONS
from uniform.grammar.values import UNREADABLE_JSON, Fields, from_json
from uniform.protocols.web.requests import Headers


class HttpAnswer(Struct):
    status: int
    reason: str
    headers: Headers
    # None if the answer was cut short, malformed or too large to keep.
    body: bytes | None
    # What a FastCGI backend wrote to its error stream, in one line.
    logged: str = ""

    def header(self, name: str) -> str:
        """`name` is in lower case."""
        return next((value.strip() for each, value in self.headers if each.lower() == name), "")

    def json(self) -> Fields:
        """Empty unless the body is a JSON object."""
        with suppress(*UNREADABLE_JSON):
            if isinstance(fields := from_json(self.body or b""), dict):
                return fields
        return {}

    def refusal(self, detail: object = "") -> DeliveryError:
        return refusal_for(self.status, detail or self.logged, self.retry_after())

    def retry_after(self) -> float:
        """In seconds, or 0."""
        if (text := self.header("retry-after")).isdecimal():
            return float(text)
        try:
            moment = parsedate_to_datetime(text)
            # HTTP's dates are in UTC, even in the asctime form, which names no zone.
            return max(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() - time(), 0)
        except (ValueError, OverflowError):
            return 0


def refusal_for(status: int, detail: object = "", retry_after: float = 0) -> DeliveryError:
    cause = f"the destination answered {status} {REASONS.get(status, '')}".rstrip()
    cause += f": {detail}" if detail else ""
    is_transient = status >= 500 or status in (408, 429) or (status >= 400 and retry_after > 0)
    return TransientError(cause, retry_after) if is_transient else PermanentError(cause)
