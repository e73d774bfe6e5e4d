"""Where a worker's destination is: URLs, hosts and DSNs. Any may hold a secret, so no error here
repeats one."""

import re
from urllib.parse import SplitResult, unquote, urlsplit

from msgspec import Struct

from uniform.grammar.errors import Code, UniformError

_HOST = re.compile(r"(?:\[([0-9A-Fa-f:.]+)\]|([A-Za-z0-9_][A-Za-z0-9._-]*))(?::([0-9]{1,5}))?")
_QUERY = r"(?:\?([^@]*))?"
_URL_DSN = re.compile(
    r"(?:mysql|mariadb)://(?:([^:/]*)(?::(.*))?@)?([^@/?]+)(?:/([^/?]*))?" + _QUERY
)
_GO_DSN = re.compile(r"(?:([^:]*)(?::(.*))?@)?tcp\((.+)\)/([^/?]*)" + _QUERY)
# DSN parameters for what a transfer does anyway. parseTime concerns only Go's own types.
_is_harmless_parameter = re.compile(
    r"charset=(?:utf8(?:mb[34])?,?)+|loc=UTC|parseTime=\w+", re.IGNORECASE
).fullmatch


class Account(Struct, frozen=True):
    host: str
    port: int
    user: str
    password: str
    database: str


def split_host(text: str, default_port: int, option: str) -> tuple[str, int]:
    found = _HOST.fullmatch(text)
    if (
        found is None
        or _has_bad_label(found[1] or found[2])
        or not 0 < (port := int(found[3] or default_port)) <= 65535
    ):
        cause = f'option {option} must be a host, with a port if need be, as "example.com:1234"'
        raise UniformError(Code.BAD_OPTION, cause, option)
    return found[1] or found[2], port


def _has_bad_label(host: str) -> bool:
    """Whether a label is empty or too long for DNS."""
    return not all(0 < len(label) <= 63 for label in host.removesuffix(".").split("."))


def split_url(text: str, option: str) -> SplitResult:
    if re.fullmatch(r"https?://[!-~]+", text) and "#" not in text:
        try:
            url = urlsplit(text)
            split_host(url.netloc.rpartition("@")[2], 80, option)
        except (ValueError, UniformError):
            pass
        else:
            return url
    cause = f"option {option} must be an http:// or https:// URL in ASCII, without spaces or #"
    raise UniformError(Code.BAD_OPTION, cause, option)


def shown_url(text: str, option: str) -> str:
    """A webhook's path is often its password."""
    url = split_url(text, option)
    user, at, host = url.netloc.rpartition("@")
    rest = "/***" if url.path.strip("/") or url.query else ""
    return f"{url.scheme}://{'***' * bool(user)}{at}{host}{rest}"


def read_dsn(text: str) -> Account:
    if found := _URL_DSN.fullmatch(text):
        user, password, host, database, query = (unquote(part or "") for part in found.groups())
    elif found := _GO_DSN.fullmatch(text):
        user, password, host, database, query = (part or "" for part in found.groups())
    else:
        forms = "mysql://user:password@host:port/database or user:password@tcp(host:port)/database"
        raise UniformError(Code.BAD_OPTION, f"option RemoteDsn must be {forms}", "RemoteDsn")
    if not all(map(_is_harmless_parameter, filter(None, query.split("&")))):
        cause = "option RemoteDsn takes only the parameters charset=utf8mb4, loc=UTC and parseTime"
        advice = "for TLS, use the options Tls, CaFile and VerifyHost"
        raise UniformError(Code.BAD_OPTION, f"{cause}; {advice}", "RemoteDsn")
    return Account(*split_host(host, 3306, "RemoteDsn"), user, password, database)
