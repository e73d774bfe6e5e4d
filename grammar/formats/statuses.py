"""The Status of a reply to a web request."""

import re
from http import HTTPStatus

from uniform.grammar.errors import Code, UniformError, brief
from uniform.grammar.values import Value, to_text

REASONS = {status.value: status.phrase for status in HTTPStatus}

_STATUS = re.compile(r"([2-5][0-9][0-9])(?: ([ -~]{0,200}))?")


def read_status(value: Value, what: str = "Status") -> tuple[int, str]:
    """The number and the reason."""
    status = _STATUS.fullmatch(text := to_text(value))
    if status is None:
        cause = f'{what} must be from 200 to 599, as 404 or "404 Not Found", not {brief(text)}'
        raise UniformError(Code.BAD_VALUE, cause, what)
    return int(status[1]), status[2] or REASONS.get(int(status[1]), "Unknown")
