"""The ways in which webhooks are signed. Each is an HMAC of the body, with something before it."""

import hmac
import re
from base64 import b64decode, b64encode
from collections.abc import Callable, Sequence
from typing import TypeAlias

from msgspec import Struct

from uniform.grammar.errors import Code, UniformError
from uniform.grammar.formats.web_rows import BODY, header_column
from uniform.grammar.values import Fields

# Gives a request's header by name, or raises UniformError.
_Headers: TypeAlias = Callable[[str], str]

TIMED_SCHEMES = ("stripe", "slack", "standard")

_is_timestamp = re.compile(r"[0-9]{1,12}").fullmatch


class _Claim(Struct):
    """What a request's headers say. One of the `signatures` has to be right."""

    signatures: list[str]
    before_body: str = ""
    timestamp: str | None = None


def _github(header: _Headers) -> _Claim:
    return _Claim(_after("sha256=", [header("X-Hub-Signature-256")]))


def _stripe(header: _Headers) -> _Claim:
    parts = [part.strip() for part in header("Stripe-Signature").split(",")]
    timestamp = "".join(_after("t=", parts)[:1])
    return _Claim(_after("v1=", parts), f"{timestamp}.", timestamp)


def _slack(header: _Headers) -> _Claim:
    timestamp = header("X-Slack-Request-Timestamp")
    return _Claim(_after("v0=", [header("X-Slack-Signature")]), f"v0:{timestamp}:", timestamp)


def _standard(header: _Headers) -> _Claim:
    timestamp, signatures = header("Webhook-Timestamp"), header("Webhook-Signature").split()
    return _Claim(_after("v1,", signatures), f"{header('Webhook-Id')}.{timestamp}.", timestamp)


def _after(prefix: str, parts: list[str]) -> list[str]:
    return [part.removeprefix(prefix) for part in parts if part.startswith(prefix)]


_SCHEMES = {"github": _github, "stripe": _stripe, "slack": _slack, "standard": _standard}


class Verifier(Struct, frozen=True):
    """`header` is that of the scheme `hmac`."""

    scheme: str
    keys: Sequence[bytes]
    window_ms: int
    header: str = ""
    algorithm: str = "sha256"

    def check(self, request: Fields, now_ms: int) -> None:
        """Raises UniformError. Its cause quotes nothing of the request."""
        claim = self._claim_of(request)
        if not isinstance(body := request.get(BODY), str):
            raise _refusal(f"the row has no {BODY}")
        if claim.timestamp is not None and not _is_timestamp(claim.timestamp):
            raise _refusal("the signature's timestamp is not a number of seconds")
        signed = claim.before_body.encode("latin-1", "replace") + b64decode(body)
        right = [each for key in self.keys for each in self._spellings(key, signed)]
        given = [each.encode("ascii", "replace") for each in claim.signatures]
        if not any(hmac.compare_digest(ours, theirs) for ours in right for theirs in given):
            raise _refusal("the signature is wrong")
        if claim.timestamp and abs(now_ms - 1000 * int(claim.timestamp)) > self.window_ms:
            raise _refusal("the signature's timestamp is outside the replay window")

    def _claim_of(self, request: Fields) -> _Claim:
        def header(name: str) -> str:
            if not isinstance(value := request.get(header_column(name)), str):
                raise _refusal(f"the request has no {name} header")
            return value

        if self.scheme in _SCHEMES:
            return _SCHEMES[self.scheme](header)
        return _Claim([header(self.header).removeprefix(f"{self.algorithm}=")])

    def _spellings(self, key: bytes, signed: bytes) -> list[bytes]:
        digest = hmac.digest(key, signed, self.algorithm)
        if self.scheme == "standard":
            return [b64encode(digest)]
        in_hex = digest.hex().encode()
        return [in_hex, in_hex.upper(), b64encode(digest)] if self.scheme == "hmac" else [in_hex]


def standard_key(secret: str, option: str) -> bytes:
    try:
        # Some senders leave the padding out.
        text = secret.removeprefix("whsec_").rstrip("=")
        key = b64decode(text + "=" * (-len(text) % 4), validate=True)
    except ValueError:
        key = b""
    if not key:
        cause = f"option {option} must be whsec_ and then base64, for Standard Webhooks"
        raise UniformError(Code.BAD_OPTION, cause, option)
    return key


def standard_headers(
    keys: list[bytes], message_id: str, seconds: int, body: bytes
) -> dict[str, str]:
    signed = f"{message_id}.{seconds}.".encode() + body
    digests = (b64encode(hmac.digest(key, signed, "sha256")).decode() for key in keys)
    return {
        "webhook-id": message_id,
        "webhook-timestamp": str(seconds),
        "webhook-signature": " ".join(f"v1,{each}" for each in digests),
    }


def _refusal(cause: str) -> UniformError:
    return UniformError(Code.BAD_SIGNATURE, cause)
