"""How each refusal is named, in either protocol."""

from math import ceil

from msgspec import Struct

from uniform.grammar.errors import Code, UniformError
from uniform.grammar.sqs_faults import NO_QUEUE_CODE, Fault, Throttled
from uniform.protocols.web.requests import Headers

_PREFIX = "AWS.SimpleQueueService."
_PREFIXED = (
    *("BatchEntryIdsNotDistinct", "BatchRequestTooLong", "EmptyBatchRequest"),
    *("InvalidBatchEntryId", "TooManyEntriesInBatchRequest", "QueueDeletedRecently"),
    *("UnsupportedOperation", "PurgeQueueInProgress"),
)
# Any other shape is its own code.
_QUERY_CODES = {
    **{shape: _PREFIX + shape for shape in _PREFIXED},
    "QueueDoesNotExist": NO_QUEUE_CODE,
    "QueueNameExists": "QueueAlreadyExists",
    "InvalidParameterValueException": "InvalidParameterValue",
    "MissingRequiredParameterException": "MissingParameter",
}
_STATUSES = {
    "PurgeQueueInProgress": 403,
    "OverLimit": 403,
    **dict.fromkeys(("AccessDenied", "InvalidClientTokenId", "SignatureDoesNotMatch"), 403),
    "MissingAuthenticationToken": 403,
    "ResourceNotFoundException": 404,
    "InternalError": 500,
    "ServiceUnavailable": 503,
}
_SHAPES = {
    Code.NO_TABLE: "QueueDoesNotExist",
    Code.TABLE_FULL: "OverLimit",
    Code.IN_USE: "UnsupportedOperation",
    Code.UNSUPPORTED: "UnsupportedOperation",
    Code.WRONG_TYPE: "UnsupportedOperation",
    Code.NO_ROOM: "ServiceUnavailable",
    Code.NOT_LEADER: "ServiceUnavailable",
    Code.DENIED: "AccessDenied",
    Code.NO_LOGIN: "AccessDenied",
    Code.INTERNAL: "InternalError",
    **dict.fromkeys(
        (Code.OFFLINE, Code.LOOP, Code.TOO_MANY_WAITERS, Code.INTERRUPTED), "ServiceUnavailable"
    ),
}
_LONGEST_RETRY_SECONDS = 3600


class SqsError(Struct):
    shape: str
    code: str
    status: int
    message: str
    headers: Headers

    @classmethod
    def of(cls, refusal: UniformError) -> "SqsError":
        if isinstance(refusal, Fault):
            shape = refusal.shape
        else:
            shape = _SHAPES.get(refusal.code, "InvalidParameterValueException")
        headers = []
        if isinstance(refusal, Throttled):
            seconds = min(refusal.seconds, _LONGEST_RETRY_SECONDS)
            # botocore ignores Retry-After, and reads x-amz-retry-after, in milliseconds.
            headers = [
                ("Retry-After", str(max(ceil(seconds), 1))),
                ("x-amz-retry-after", str(ceil(seconds * 1000))),
                ("x-amzn-ErrorType", shape),
            ]
        code, status = _QUERY_CODES.get(shape, shape), _STATUSES.get(shape, 400)
        return cls(shape, code, status, refusal.cause, headers)

    @property
    def blames(self) -> str:
        return "Sender" if self.status < 500 else "Receiver"
