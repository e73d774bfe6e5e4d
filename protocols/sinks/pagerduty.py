"""PUSH_TO_PAGERDUTY: an alert for each row, through the Events API v2."""

from functools import partial
from hashlib import sha256
from urllib.parse import quote

from msgspec import Raw

from uniform.actors.worker.context import WorkerContext
from uniform.actors.worker.pipeline import LeasedRow, PermanentError, Sink
from uniform.grammar.formats.templates import Template
from uniform.grammar.options.worker_classes import PagerDutyOptions
from uniform.grammar.values import to_json
from uniform.protocols.sinks.packing import one_line
from uniform.protocols.sinks.web import JSON, Web

_LONGEST_SUMMARY = 1024
_LONGEST_KEY = 255
_LARGEST_EVENT = 512_000


class PagerDutySink(Sink):
    def __init__(self, worker: WorkerContext[PagerDutyOptions]) -> None:
        self._options = options = worker.options
        self._summary = Template(options.summary, "Summary")
        self._source = Template(options.origin, "Source")
        self._link = Template(options.link, "Link")
        self._link_text = Template(options.link_text, "LinkText")
        self._web = Web(worker.clock, options.ca_file, options.concurrency)

    async def send(self, row: LeasedRow) -> None:
        if len(event := to_json(self._event(row))) > _LARGEST_EVENT:
            raise PermanentError(
                f"the event has {len(event)} bytes, and PagerDuty takes {_LARGEST_EVENT}"
            )
        answer = await self._web.call("POST", self._options.api_url, JSON, event)
        if answer.status != 202:
            raise answer.refusal(answer.json().get("errors"))

    def close(self) -> None:
        self._web.close()

    def _event(self, row: LeasedRow) -> dict[str, object]:
        fields, key = row.fields(), row.column("u_id")
        summary = self._summary.render(fields).strip() or one_line(row.data).decode()
        event: dict[str, object] = {
            "routing_key": str(self._options.routing_key),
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
            href = self._link.render(fields, partial(quote, safe=""))
            event["links"] = [{"href": href, "text": self._link_text.render(fields) or href}]
        return event
