"""PUSH_TO_SLACK: a message for each row, or the row as a file."""

from html import escape
from urllib.parse import urlencode

from uniform.actors.shared.secrets import renewed
from uniform.actors.worker.context import WorkerContext
from uniform.actors.worker.pipeline import (
    LeasedRow,
    PermanentError,
    Sink,
    TransientError,
)
from uniform.grammar.errors import UniformError
from uniform.grammar.formats.templates import Template
from uniform.grammar.options.addresses import split_url
from uniform.grammar.options.worker_classes import SlackOptions
from uniform.grammar.values import Fields, to_json
from uniform.protocols.sinks.packing import one_line
from uniform.protocols.sinks.web import JSON, Web

# Slack would post the start of a longer text and drop the rest.
_LONGEST_TEXT = 40_000
_FORM = {"Content-Type": "application/x-www-form-urlencoded"}
_TRANSIENT = (
    *("ratelimited", "rate_limited", "internal_error", "fatal_error"),
    *("service_unavailable", "request_timeout", "token_expired"),
    # The workspace is being moved into an organisation.
    *("team_added_to_org", "org_login_required"),
)


class SlackSink(Sink):
    def __init__(self, worker: WorkerContext[SlackOptions]) -> None:
        self._options = options = worker.options
        self._text = Template(options.text, "Text") if options.text else None
        self._web = Web(worker.clock, options.ca_file)

    async def send(self, row: LeasedRow) -> None:
        if self._options.text_only:
            text = self._text_for(row, _escaped(one_line(row.data).decode()))
            # Unfurling would have Slack fetch any address that a row names.
            quiet = {"unfurl_links": False, "unfurl_media": False}
            message = {"channel": self._options.channel, "text": text, **quiet}
            await self._call("chat.postMessage", JSON, to_json(message))
        else:
            await self._upload(row)

    def close(self) -> None:
        self._web.close()

    def _text_for(self, row: LeasedRow, otherwise: str) -> str:
        text = self._text.render(row.fields(), _escaped) if self._text else otherwise
        if len(text) > _LONGEST_TEXT:
            raise PermanentError(
                f"the text has over {_LONGEST_TEXT} characters; a file has no such limit"
            )
        return text

    async def _upload(self, row: LeasedRow) -> None:
        comment, data = self._text_for(row, ""), row.data.lstrip()
        wanted = urlencode({"filename": "row.json", "length": len(data)})
        place = await self._call("files.getUploadURLExternal", _FORM, wanted.encode())
        try:
            url = split_url(str(place.get("upload_url")), "upload_url")
        except UniformError:
            raise TransientError("Slack named no place to upload to") from None
        if url.scheme == "http" and self._options.api_url.startswith("https:"):
            raise TransientError("Slack named a place to upload to that has no TLS")
        answer = await self._web.call(
            "POST", url.geturl(), {"Content-Type": "application/octet-stream"}, data
        )
        if answer.status != 200:
            raise answer.refusal()
        share = {"files": [{"id": place.get("file_id")}], "channel_id": self._options.channel}
        share |= {"initial_comment": comment} if comment else {}
        await self._call("files.completeUploadExternal", JSON, to_json(share))

    async def _call(self, method: str, content_type: dict[str, str], body: bytes) -> Fields:
        url = f"{self._options.api_url.rstrip('/')}/{method}"
        headers = {"Authorization": f"Bearer {renewed(self._options.token)}", **content_type}
        answer = await self._web.call("POST", url, headers, body)
        if answer.status != 200:
            raise answer.refusal()
        if (result := answer.json()).get("ok") is not True:
            error = result.get("error", "nothing readable")
            if error in _TRANSIENT or not result:
                raise TransientError(f"Slack answered {error}", answer.retry_after())
            raise PermanentError(f"Slack answered {error}")
        return result


def _escaped(text: str) -> str:
    """The three characters with which Slack spells links and mentions."""
    return escape(text, quote=False)
