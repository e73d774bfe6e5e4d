"""PUSH_TO_CLOUD_STORAGE: an object for each row, in S3 or anything that speaks its protocol."""

import re
from base64 import b64encode
from datetime import UTC, datetime
from hashlib import md5, sha256
from typing import NamedTuple
from urllib.parse import quote

from uniform.actors.runtime.threads import Threads
from uniform.actors.shared.secrets import renewed
from uniform.actors.worker.context import WorkerContext
from uniform.actors.worker.pipeline import DeliveryError, LeasedRow, Sink, TransientError
from uniform.grammar.formats.times import format_timestamp, parse_timestamp
from uniform.grammar.options.worker_classes import StorageOptions
from uniform.protocols import sigv4
from uniform.protocols.sinks.answers import HttpAnswer
from uniform.protocols.sinks.packing import json_lines, pack
from uniform.protocols.sinks.web import Web

# In bytes. Encryption always needs one, as its first use stretches the key.
_LEAST_WORTH_A_THREAD = 16 * 1024
# Errors that are transient, though their status is below 500.
_TRANSIENT = {
    *("TemporaryRedirect", "Redirect", "OperationAborted", "ConditionalRequestConflict"),
    *("ExpiredToken", "TokenRefreshRequired", "RequestTimeTooSkewed", "KMS.ThrottlingException"),
    *("RequestTimeout", "IncompleteBody", "BadDigest", "XAmzContentSHA256Mismatch"),
}
# Errors that have many causes, which only their message tells apart.
_VAGUE = {"InvalidRequest", "InvalidArgument", "AuthorizationHeaderMalformed"}


class _Credentials(NamedTuple):
    access_key: str
    secret_key: str
    session_token: str


class StorageSink(Sink):
    def __init__(self, worker: WorkerContext[StorageOptions]) -> None:
        self._options, self._now, self._worker = worker.options, worker.now, worker.name
        options, url = worker.options, worker.options.bucket_url()
        self._scheme, self._host, self._root = url.scheme, url.netloc, url.path
        self._web = Web(worker.clock, options.ca_file)
        self._threads = Threads(worker.clock)

    async def send(self, row: LeasedRow) -> None:
        path = f"{self._root}/{quote(self._key(row))}"
        if len(row.data) < _LEAST_WORTH_A_THREAD and not self._options.encrypt_enabled:
            body, digests = self._packed(row)
        else:
            body, digests = await self._threads.call(lambda: self._packed(row))
        url, keys = f"{self._scheme}://{self._host}{path}", self._credentials()
        answer = await self._web.call("PUT", url, self._headers(path, digests, keys), body)
        if answer.status != 200:
            refusal = _refusal(answer)
            # The credentials may have been read while their files were being renewed.
            raise refusal if keys == self._credentials() else TransientError(refusal.cause)

    def close(self) -> None:
        self._web.close()
        self._threads.close()

    def _key(self, row: LeasedRow) -> str:
        """The same for every delivery of a row, so that a repeat replaces the first."""
        day = format_timestamp(parse_timestamp(row.column("u_created_at"), "u_created_at"))
        name = quote(f"{self._worker}-{row.column('u_id')}", safe="")
        return f"{day.partition('T')[0].replace('-', '/')}/{name}.json"

    def _packed(self, row: LeasedRow) -> tuple[bytes, dict[str, str]]:
        """The object, and the headers that have its digests."""
        body = pack(json_lines([row.data]), self._options)
        # A bucket with Object Lock needs a checksum, and every S3-like service knows this one.
        checksum = b64encode(md5(body, usedforsecurity=False).digest()).decode()
        return body, {"content-md5": checksum, "x-amz-content-sha256": sha256(body).hexdigest()}

    def _credentials(self) -> _Credentials:
        given = self._options.access_key, self._options.secret_key, self._options.session_token
        return _Credentials(*map(renewed, given))

    def _headers(self, path: str, digests: dict[str, str], keys: _Credentials) -> dict[str, str]:
        options, digest = self._options, digests["x-amz-content-sha256"]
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
            "x-amz-date": moment,
            **digests,
        }
        if keys.session_token:
            signed["x-amz-security-token"] = keys.session_token
        scope = f"{moment[:8]}/{options.region}/s3/aws4_request"
        proof = sigv4.signature(keys.secret_key, moment, scope, "PUT", path, "", signed, digest)
        claims = f"Credential={keys.access_key}/{scope}, SignedHeaders={';'.join(sorted(signed))}"
        return signed | {"authorization": f"{sigv4.ALGORITHM} {claims}, Signature={proof}"}


def _refusal(answer: HttpAnswer) -> DeliveryError:
    detail = code = _element(answer, b"Code")
    if code in _VAGUE:
        detail += f": {_element(answer, b'Message')}"
    if answer.status == 301 and (region := answer.header("x-amz-bucket-region")):
        detail += f": the bucket's Region is {region}"
    refusal = answer.refusal(detail)
    if code in _TRANSIENT or answer.status == 307:
        return TransientError(refusal.cause, answer.retry_after())
    return refusal


def _element(answer: HttpAnswer, name: bytes) -> str:
    found = re.search(b"<%b>([^<]*)<" % name, answer.body or b"")
    return found[1].decode(errors="replace") if found else ""
