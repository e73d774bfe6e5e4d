"""What proxies say of a client, in X-Forwarded-Proto and X-Forwarded-For or in Forwarded.

Anybody can send these. So they may choose the scheme of a URL, and take a right away, but they
never grant one.
"""

import re

from uniform.actors.shared.users import is_loopback
from uniform.protocols.web.requests import Headers, host_name


def is_forwarded(named: dict[str, str]) -> bool:
    return "x-forwarded-proto" in named or "x-forwarded-for" in named or "forwarded" in named


def scheme_in(headers: Headers, otherwise: str) -> str:
    """The scheme by which the client reached the first proxy."""
    schemes = [scheme.lower() for scheme in _claims(headers, "proto")]
    return schemes[0] if schemes and schemes[0] in ("http", "https") else otherwise


def names_a_remote_client(headers: Headers) -> bool:
    """Every hop counts, since a client can write the first ones itself."""
    return not all(
        is_loopback(hop) or is_loopback(host_name(hop)) for hop in _claims(headers, "for")
    )


def items_of(headers: Headers, name: str) -> list[str]:
    """Of a header that is a list, and may be repeated. `name` is in lower case."""
    values = [value for each, value in headers if each.lower() == name]
    return [item.strip() for value in values for item in value.split(",")]


def _claims(headers: Headers, parameter: str) -> list[str]:
    elements = ";".join(items_of(headers, "forwarded"))
    standard = re.findall(rf'(?i)(?:^|;)[ \t]*+{parameter}="?([^";]*)', elements)
    return items_of(headers, f"x-forwarded-{parameter}") + standard
