"""The rows with which AUTO_REPLY answers."""

import html
from base64 import b64encode
from collections.abc import Callable

from uniform.grammar.formats.patches import read_patch
from uniform.grammar.options.procs import AutoReplyOptions
from uniform.grammar.values import Fields, to_json, to_text

_PLAIN_TEXT: Fields = {
    "Content_Type": "text/plain; charset=utf-8",
    "X_Content_Type_Options": "nosniff",
}


class Replier:
    def __init__(self, options: AutoReplyOptions) -> None:
        self.template, self._options = options.template(), options
        patch = {name.lower().replace("-", "_"): v for name, v in read_patch(options.patch).items()}
        given_type = to_text(patch["content_type"]).lower() if patch.get("content_type") else ""
        self._headers = {} if given_type else _PLAIN_TEXT
        self._escape = _escape_for(given_type)

    def reply_to(self, request: Fields) -> bytes:
        """Raises UniformError if the request lacks a field."""
        reply: Fields = {"u_reply_id": request["u_id"], "Status": self._options.reply_status}
        if self.template is None:
            return to_json(reply | {"u_body": self._options.reply_body})
        body = self.template.render(request, self._escape).encode(errors="replace")
        return to_json(reply | self._headers | {"u_body": b64encode(body).decode()})


def _escape_for(content_type: str) -> Callable[[str], str]:
    if "json" in content_type:
        return lambda text: to_json(text).decode()[1:-1]
    return html.escape if "html" in content_type or "xml" in content_type else str
