"""PUSH_TO_CLOUD_STORAGE: an object for each row, in S3 or anything that speaks its protocol."""

import re
from datetime import UTC, datetime
from hashlib import sha256
from urllib.parse import quote

from uniform.actors.runtime.threads import Threads
from uniform.actors.worker.context import WorkerContext
from uniform.actors.worker.pipeline import LeasedRow, Sink, TransientError
from uniform.grammar.formats.times import format_timestamp, parse_timestamp
from uniform.grammar.options.addresses import split_url
from uniform.grammar.options.worker_classes import StorageOptions
from uniform.protocols import sigv4
from uniform.protocols.sinks.packing import json_lines, pack
from uniform.protocols.sinks.web import Web

_ERROR_CODE = re.compile(rb"<Code>(\w+)</Code>")


class StorageSink(Sink):
    def __init__(self, worker: WorkerContext[StorageOptions]) -> None:
        self._options, self._now, self._worker = worker.options, worker.now, worker.name
        options, url = worker.options, split_url(worker.options.url(), "Endpoint")
        self._scheme, self._host, self._root = url.scheme, url.netloc, url.path.rstrip("/")
        # AWS's certificate does not cover a bucket with a dot in its name.
        fits_a_host = not options.endpoint and "." not in options.bucket
        if options.addressing == "virtual" or (options.addressing == "auto" and fits_a_host):
            self._host = f"{options.bucket}.{self._host}"
        else:
            self._root += f"/{options.bucket}"
        self._web = Web(worker.clock, options.ca_file, options.concurrency)
        self._threads = Threads(worker.clock)

    async def send(self, row: LeasedRow) -> None:
        path = f"{self._root}/{quote(self._key(row))}"
        body, digest = await self._threads.call(lambda: self._packed(row))
        url = f"{self._scheme}://{self._host}{path}"
        answer = await self._web.call("PUT", url, self._headers(path, digest), body)
        if answer.status != 200:
            code = found[1].decode() if (found := _ERROR_CODE.search(answer.body or b"")) else ""
            refusal = answer.refusal(code)
            raise TransientError(refusal.cause) if code == "RequestTimeout" else refusal

    def close(self) -> None:
        self._web.close()
        self._threads.close()

    def _key(self, row: LeasedRow) -> str:
        """Nothing in it depends on the time of delivery, so a second one replaces the first."""
        day = format_timestamp(parse_timestamp(row.column("u_created_at"), "u_created_at"))
        name = quote(f"{self._worker}-{row.column('u_id')}", safe="")
        return f"{day.partition('T')[0].replace('-', '/')}/{name}.json"

    def _packed(self, row: LeasedRow) -> tuple[bytes, str]:
        body = pack(json_lines([row.data]), self._options)
        return body, sha256(body).hexdigest()

    def _headers(self, path: str, digest: str) -> dict[str, str]:
        options = self._options
        moment = f"{datetime.fromtimestamp(self._now(), UTC):%Y%m%dT%H%M%SZ}"
        kind = (
            "octet-stream"
            if options.encrypt_enabled
            else "gzip"
            if options.gzip_enabled
            else "json"
        )
        signed = {
            "content-type": f"application/{kind}",
            "host": self._host,
            "x-amz-content-sha256": digest,
            "x-amz-date": moment,
        }
        if options.session_token:
            signed["x-amz-security-token"] = options.session_token
        scope = f"{moment[:8]}/{options.region}/s3/aws4_request"
        proof = sigv4.signature(options.secret_key, moment, scope, "PUT", path, "", signed, digest)
        claims = (
            f"Credential={options.access_key}/{scope}, SignedHeaders={';'.join(sorted(signed))}"
        )
        return signed | {"authorization": f"{sigv4.ALGORITHM} {claims}, Signature={proof}"}
