"""Who is calling: a user, by SigV4, and never a web page."""

import re
from datetime import UTC, datetime
from functools import lru_cache
from hashlib import sha256
from posixpath import normpath
from urllib.parse import quote, unquote

from uniform.actors.shared.access import Grant
from uniform.actors.shared.users import Users
from uniform.grammar.errors import UniformError
from uniform.grammar.sqs_faults import Fault
from uniform.protocols import sigv4
from uniform.protocols.http.request import HttpRequest
from uniform.protocols.web.requests import is_an_address

_SKEW_SECONDS = 15 * 60
_LONGEST_PRESIGNED_SECONDS = 7 * 24 * 3600
_CREDENTIAL = re.compile(r"(.+)/(([0-9]{8})/[ -.0-~]+/sqs/aws4_request)")


def refuse_web_pages(request: HttpRequest, has_login: bool) -> None:
    """A browser says where a request comes from. The exception is a GET from a page whose own name
    has been pointed at this machine, and that name is then in the Host header."""
    named = request.named
    is_page = (
        "origin" in named or "referer" in named or named.get("sec-fetch-site", "none") != "none"
    )
    if is_page:
        raise Fault("AccessDenied", "requests that a web page makes are refused")
    if request.method != "POST" and not (
        has_login or is_an_address(named.get("host", "localhost"))
    ):
        raise Fault("AccessDenied", "without a login, a GET must name its host by its address")


def identify(request: HttpRequest, users: Users, now: float) -> tuple[str, Grant]:
    path, _, query = request.target.partition("?")
    pairs = [tuple(map(_respelt, pair.partition("=")[::2])) for pair in query.split("&") if pair]
    claims, lifetime = _claims(request, {name: unquote(value) for name, value in pairs})
    credential, moment = _CREDENTIAL.fullmatch(claims["Credential"]), claims["Date"]
    if credential is None or credential[3] != moment[:8]:
        raise _mismatch("its Credential must be scoped to sqs, and to the day of its X-Amz-Date")
    _check_time(moment, now, lifetime)
    signed = claims["SignedHeaders"].split(";")
    if not {"host", *request.named.keys() & {"x-amz-target"}} <= set(signed):
        raise _mismatch("it must cover the Host header, and any X-Amz-Target")
    headers: dict[str, list[str]] = {name: [] for name in signed}
    for name, value in request.headers:
        headers.get(name.lower(), []).append(value)
    canonical = (
        request.method,
        quote(
            f"/{normpath(path).strip('/')}{'/' * path.endswith('/')}".replace("//", "/"),
            encoding="latin-1",
        ),
        "&".join(map("=".join, sorted(pair for pair in pairs if pair[0] != "X-Amz-Signature"))),
        {name: ",".join(values) for name, values in headers.items()},
        sha256(request.body).hexdigest(),
    )
    name = credential[1].encode("latin-1", "replace").decode(errors="replace")
    if name not in users.known:
        raise Fault("InvalidClientTokenId", "no user has this access key for a name")
    try:
        return name, users.log_in(
            name,
            claims["Signature"].encode(),
            lambda secret: sigv4.signature(secret, moment, credential[2], *canonical).encode(),
        )
    except UniformError:
        raise _mismatch("check the secret key, which is the user's password") from None


def _claims(request: HttpRequest, query: dict[str, str]) -> tuple[dict[str, str], int]:
    """What the signature says of itself, and for how many seconds it is good."""
    if "authorization" in request.named:
        algorithm, _, rest = request.named["authorization"].partition(" ")
        claims = dict(part.strip().partition("=")[::2] for part in rest.split(","))
        claims |= {"Algorithm": algorithm, "Date": request.named.get("x-amz-date", "")}
        expires = str(_SKEW_SECONDS)
    elif "X-Amz-Signature" in query:
        claims = {name.removeprefix("X-Amz-"): value for name, value in query.items()}
        expires = claims.get("Expires", str(_SKEW_SECONDS))
    else:
        raise Fault("MissingAuthenticationToken", "this server needs requests to be signed")
    parts = [claims.get(name, "") for name in ("Credential", "SignedHeaders", "Signature", "Date")]
    is_whole = all(parts) and parts[1].isascii() and re.fullmatch("[0-9]{1,6}", expires)
    if claims.get("Algorithm") != sigv4.ALGORITHM or not is_whole:
        raise Fault("IncompleteSignature", f"this is not a whole {sigv4.ALGORITHM} signature")
    return claims, min(int(expires), _LONGEST_PRESIGNED_SECONDS)


def _check_time(moment: str, now: float, lifetime: int) -> None:
    signed_at = _seconds_at(moment)
    if not signed_at - _SKEW_SECONDS <= now <= signed_at + lifetime:
        raise _mismatch("it has expired, or the client's clock is wrong")


@lru_cache(maxsize=64)
def _seconds_at(moment: str) -> float:
    try:
        return datetime.strptime(moment, "%Y%m%dT%H%M%SZ").replace(tzinfo=UTC).timestamp()
    except ValueError:
        raise Fault("IncompleteSignature", "X-Amz-Date must be like 20240131T090000Z") from None


def _respelt(text: str) -> str:
    return quote(unquote(text.replace("+", " "), "latin-1"), safe="", encoding="latin-1")


def _mismatch(cause: str) -> Fault:
    return Fault("SignatureDoesNotMatch", f"the signature is not good: {cause}")
