"""PUSH_TO_PAGERDUTY: an alert for each row, through the Events API v2."""

import re
from hashlib import sha256
from urllib.parse import quote

from msgspec import Raw

from uniform.actors.shared.secrets import renewed
from uniform.actors.worker.context import WorkerContext
from uniform.actors.worker.pipeline import (
    DeliveryError,
    LeasedRow,
    PermanentError,
    Sink,
    TransientError,
)
from uniform.grammar.formats.templates import Template
from uniform.grammar.options.worker_classes import PagerDutyOptions
from uniform.grammar.values import Fields, to_json
from uniform.protocols.sinks.answers import HttpAnswer
from uniform.protocols.sinks.packing import one_line
from uniform.protocols.sinks.web import JSON, Web

_LONGEST_SUMMARY = 1024
_LONGEST_KEY = 255
_LARGEST_EVENT = 512_000
# PagerDuty counts events over a minute, and its 429 has no Retry-After.
_RETRY_DELAYS_AFTER_429 = 60
_URL_PUNCTUATION = ":/?#[]@!$&'()*+,;=%"


class PagerDutySink(Sink):
    def __init__(self, worker: WorkerContext[PagerDutyOptions]) -> None:
        self._options = options = worker.options
        self._summary = Template(options.summary, "Summary")
        self._source = Template(options.origin, "Source")
        self._link = Template(options.link, "Link")
        self._link_text = Template(options.link_text, "LinkText")
        self._web = Web(worker.clock, options.ca_file)

    async def send(self, row: LeasedRow) -> None:
        if len(event := to_json(self._event(row))) > _LARGEST_EVENT:
            raise PermanentError(
                f"the event has {len(event)} bytes, and PagerDuty takes {_LARGEST_EVENT}"
            )
        answer = await self._web.call("POST", self._options.api_url, JSON, event)
        if answer.status != 202:
            raise self._refusal(answer)

    def close(self) -> None:
        self._web.close()

    def _refusal(self, answer: HttpAnswer) -> DeliveryError:
        detail = answer.json().get("errors") or answer.json().get("message")
        refusal = answer.refusal(detail or (answer.body or b"").decode(errors="replace").strip())
        if answer.status == 429 and not answer.retry_after():
            seconds = _RETRY_DELAYS_AFTER_429 * self._options.retry_delay_ms / 1000
            return TransientError(refusal.cause, seconds)
        return refusal

    def _href(self, row: Fields) -> str:
        """A field that starts the Link is a URL. Any other is a value within one."""
        texts = self._link.values_in(row)
        fillings = [quote(text, safe="") for text in texts]
        if not self._link.texts[0]:
            if not re.match("(?i)https?://[^/]", texts[0]):
                raise PermanentError("the field that starts the Link is not an http or https URL")
            fillings[0] = quote(texts[0], safe=_URL_PUNCTUATION)
        return self._link.joined(fillings)

    def _event(self, row: LeasedRow) -> dict[str, object]:
        fields, key = row.fields(), row.column("u_id")
        summary = self._summary.render(fields).strip() or one_line(row.data).decode()
        event: dict[str, object] = {
            "routing_key": str(renewed(self._options.routing_key)),
            "event_action": "trigger",
            # So that a row which is delivered twice pages once.
            "dedup_key": key if 0 < len(key) <= _LONGEST_KEY else sha256(key.encode()).hexdigest(),
            "payload": {
                "summary": summary[:_LONGEST_SUMMARY],
                "source": self._source.render(fields),
                "severity": self._options.severity,
                "custom_details": Raw(row.data),
            },
        }
        if self._options.link:
            href = self._href(fields)
            event["links"] = [{"href": href, "text": self._link_text.render(fields) or href}]
        return event
