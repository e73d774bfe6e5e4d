"""PUSH_TO_ELASTICSEARCH, which also serves OpenSearch. A row's u_id is its document's id."""

import re
from typing import Any
from urllib.parse import quote

from uniform.actors.shared.secrets import renewed
from uniform.actors.worker.context import WorkerContext
from uniform.actors.worker.pipeline import (
    DeliveryError,
    LeasedRow,
    PermanentError,
    Sink,
    TransientError,
)
from uniform.grammar.options.addresses import split_url
from uniform.grammar.options.worker_classes import ElasticsearchOptions
from uniform.grammar.values import to_json
from uniform.protocols.sinks.answers import refusal_for
from uniform.protocols.sinks.packing import one_line
from uniform.protocols.sinks.web import JSON, Web, basic_auth, origin_and_auth

# An id, and the JSON to index under it.
_Document = tuple[str, bytes]

_MOST_IN_BULK = 1000
_LONGEST_ID_BYTES = 512
_NDJSON = {"Content-Type": "application/x-ndjson"}
_QUOTED_VALUE = re.compile(r"(?: in document with id| Preview of field's value).*", re.DOTALL)


class ElasticsearchSink(Sink):
    def __init__(self, worker: WorkerContext[ElasticsearchOptions]) -> None:
        self._options = options = worker.options
        origin, self._auth_in_url = origin_and_auth(url := split_url(options.url(), "Host"))
        self._index = f"{origin}{url.path.rstrip('/')}/{_segment(options.es_index)}"
        self._type = _segment(options.es_type)
        # Only old servers take another type, and their bulk requests have another form.
        self.most_rows = _MOST_IN_BULK if options.es_type == "_doc" else 1
        self._web = Web(worker.clock, options.ca_file)

    async def deliver(self, rows: list[LeasedRow]) -> dict[int, DeliveryError]:
        ids = dict(enumerate(row.column("u_id") for row in rows))
        # One empty or overlong id would fail a whole bulk request.
        unfit = [at for at, text in ids.items() if not 0 < len(text.encode()) <= _LONGEST_ID_BYTES]
        failures = dict.fromkeys(
            unfit, PermanentError(f"u_id must have 1 to {_LONGEST_ID_BYTES} bytes")
        )
        documents = {at: (ids[at], rows[at].data) for at in ids if at not in failures}
        send = self._bulk if len(documents) > 1 else self._put_each
        try:
            outcomes = await send(list(documents.values()))
        except DeliveryError as failure:
            outcomes = [failure] * len(documents)
        return failures | {at: each for at, each in zip(documents, outcomes) if each}

    def close(self) -> None:
        self._web.close()

    def _auth(self) -> dict[str, str]:
        options = self._options
        if options.api_key:
            return {"Authorization": f"ApiKey {renewed(options.api_key)}"}
        if options.user:
            return basic_auth(options.user, renewed(options.password))
        return self._auth_in_url

    async def _put_each(self, documents: list[_Document]) -> list[DeliveryError | None]:
        outcomes: list[DeliveryError | None] = []
        for name, data in documents:
            try:
                await self._put(name, data)
                outcomes.append(None)
            except DeliveryError as failure:
                outcomes.append(failure)
        return outcomes

    async def _put(self, name: str, data: bytes) -> None:
        url = f"{self._index}/{self._type}/{_segment(name)}"
        answer = await self._web.call("PUT", url, JSON | self._auth(), data)
        if answer.status not in (200, 201):
            raise answer.refusal(_summary(answer.json().get("error")))
        # A proxy's login page also comes with a 200.
        if answer.status == 200 and not answer.json():
            raise TransientError("the answer is not that of a search server")

    async def _bulk(self, documents: list[_Document]) -> list[DeliveryError | None]:
        body = b"".join(
            b"%b\n%b\n" % (to_json({"index": {"_id": name}}), one_line(data))
            for name, data in documents
        )
        answer = await self._web.call("POST", f"{self._index}/_bulk", _NDJSON | self._auth(), body)
        if answer.status == 413:
            return await self._put_each(documents)
        if answer.status != 200:
            raise answer.refusal(_summary(answer.json().get("error")))
        items = answer.json().get("items")
        if not isinstance(items, list) or len(items) != len(documents):
            raise TransientError("the bulk answer does not account for every row")
        return list(map(_outcome, items))


def _outcome(item: Any) -> DeliveryError | None:
    match item:
        case {"index": {"status": 200 | 201}}:
            return None
        case {"index": {"status": int(status), **rest}}:
            return refusal_for(status, _summary(rest.get("error")))
    return TransientError("the bulk answer does not account for this row")


def _summary(error: Any) -> str:
    text = f"{error.get('type')}: {error.get('reason')}" if isinstance(error, dict) else error
    return _QUOTED_VALUE.sub("", str(text or ""))


def _segment(text: str) -> str:
    return quote(text, safe="").replace(".", "%2E") if text in (".", "..") else quote(text, safe="")
