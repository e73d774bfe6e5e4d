"""A web request as a row. Bytes become text as Latin-1, which loses none of them."""

import re
from collections.abc import Iterable
from functools import lru_cache
from ipaddress import ip_address
from typing import Any

from librt.base64 import b64encode

from uniform.grammar.formats.web_rows import header_column, is_plain_header
from uniform.grammar.values import Fields

Headers = list[tuple[str, str]]

# The column for headers that cannot have one of their own: a list of names and values.
OTHER_HEADERS = "u_headers"


def request_row(
    variables: dict[str, str], headers: Iterable[tuple[str, str]], body: bytes
) -> Fields:
    """A header's column is capitalised by word, so it is never a CGI variable's or a u_ one."""
    row: dict[str, Any] = {}
    for name, value in headers:
        if column := _column_for(name[:256]):
            if column in row:
                value = row[column] + ("; " if column == "Cookie" else ", ") + value
            row[column] = value
        else:
            row.setdefault(OTHER_HEADERS, []).append([name, value])
    # The body has been put together, so how it was sent is no longer true of it.
    row.pop("Transfer_Encoding", None)
    if body:
        row["Content_Length"] = variables["CONTENT_LENGTH"] = str(len(body))
    row |= variables
    row["u_body"] = b64encode(body).decode()
    return row


@lru_cache(maxsize=1024)
def _column_for(name: str) -> str | None:
    # In a reply built on the request's row, a Status column would let the client choose its status.
    if not is_plain_header(name) or name.lower() == "status":
        return None
    return header_column(name)


def host_name(host: str) -> str:
    """From a Host header, without the port."""
    return re.sub(r":[0-9]*\Z", "", host).strip("[]").lower()


def is_an_address(host: str) -> bool:
    """Whether a Host is an IP address or localhost. Anybody can point another name here."""
    try:
        return host_name(host) == "localhost" or bool(ip_address(host_name(host)))
    except ValueError:
        return False
