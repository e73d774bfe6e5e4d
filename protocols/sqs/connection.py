"""An SQS client's connection. Each request says which protocol it is in."""

import re
from typing import Any, Final, Protocol, cast

from uniform.grammar.errors import UniformError, brief, hint
from uniform.grammar.limits import MAX_SQS_BODY_BYTES
from uniform.grammar.options.servers import ServerOptions, SqsOptions, join_address
from uniform.grammar.sqs_faults import Fault, invalid
from uniform.protocols.http.channel import HttpChannel
from uniform.protocols.http.request import HttpRequest
from uniform.protocols.net.transport import Transport
from uniform.protocols.sqs import callers, json_codec, query_codec, query_json_codec
from uniform.protocols.sqs.call import SqsCall
from uniform.protocols.sqs.errors import SqsError
from uniform.protocols.sqs.operations.registry import OPERATIONS
from uniform.protocols.sqs.shapes import SqsReply, SqsShape
from uniform.protocols.web import forwarded
from uniform.protocols.web.responses import Rejected, Response

_FORM: Final = "application/x-www-form-urlencoded"
_is_a_queues_path: Final = re.compile(r"/[0-9]+/[^/?]+/?(?:\?|\Z)").match


class _Codec(Protocol):
    def read(self, shape: type[SqsShape], given: Any, /) -> Any: ...

    def answer(self, action: str, reply: SqsReply | None, request_id: str) -> Response: ...

    def refuse(self, error: SqsError, request_id: str) -> Response: ...


class SqsConnection(HttpChannel):
    def open(self, transport: Transport) -> None:
        self._address = join_address(*transport.own_address())
        self._users, self._uuids = self.owner.context.users, self.owner.context.uuid_texts
        super().open(transport)

    def configure(self, options: ServerOptions) -> None:
        self._options = cast(SqsOptions, options)
        super().configure(options)

    async def respond(self, request: HttpRequest) -> Response:
        request_id = next(self._uuids)
        codec = _codec_for(request)
        self.session.depend_on_definitions()
        try:
            self._identify(request)
            if refusal_for_all := self.session.directory.refusal:
                raise refusal_for_all()
            action, given = _read_call(request, codec)
            if (operation := OPERATIONS.get(action)) is None:
                cause = f"there is no action '{brief(action)}'{hint(action, OPERATIONS)}"
                raise Fault("InvalidAction", cause)
            scheme = self.scheme
            if forwarded.is_forwarded(named := request.named):
                scheme = forwarded.scheme_in(request.headers, scheme)
            origin = f"{scheme}://{named.get('host') or self._address}"
            trace = named.get("x-amzn-trace-id", "")
            call = SqsCall(
                self.session, self._options, origin, request.target, operation.needs, trace
            )
            reply = await operation.run(call, codec.read(operation.shape, given))
        except UniformError as refusal:
            return codec.refuse(SqsError.of(refusal), request_id)
        return codec.answer(action, reply, request_id)

    def _identify(self, request: HttpRequest) -> None:
        """Done for each request, since a proxy may pass on those of several users."""
        session, users = self.session, self._users
        has_login = len(users.known) > 0
        callers.refuse_web_pages(request, has_login)
        session.user, session.grant = "", self.guest_for(request)
        if has_login:
            session.user, session.grant = callers.identify(
                request, users, session.context.clock.wall_seconds()
            )
        elif session.grant.is_locked:
            raise session.grant.login_error()

    def reject(self, rejection: Rejected, request: HttpRequest | None) -> Response:
        error = SqsError.of(invalid(str(rejection)))
        if rejection.response.status == 503:
            error = SqsError.of(Fault("ServiceUnavailable", str(rejection)))
        error.status = rejection.response.status
        codec: _Codec = _codec_for(request) if request else query_codec
        return codec.refuse(error, next(self._uuids))


def _codec_for(request: HttpRequest) -> _Codec:
    if "x-amz-target" in request.named:
        return json_codec
    is_json = request.named.get("content-type", "").lower().startswith("application/x-amz-json")
    if is_json and "Action=" not in request.target:
        return json_codec
    wants_json = request.named.get("accept", "").lower().startswith(query_json_codec.CONTENT_TYPE)
    return query_json_codec if wants_json else query_codec


def _read_call(request: HttpRequest, codec: _Codec) -> tuple[str, bytes | dict[str, str]]:
    """The action, and its parameters in the form that the codec reads."""
    if len(request.body) > MAX_SQS_BODY_BYTES:
        raise invalid(f"a request's body may have {MAX_SQS_BODY_BYTES} bytes")
    if codec is json_codec:
        if "x-amz-target" not in request.named:
            raise Fault("MissingAction", "a JSON request needs an X-Amz-Target header")
        if request.method != "POST":
            raise Fault("UnsupportedOperation", "a JSON request must be a POST")
        return request.named["x-amz-target"].removeprefix(json_codec.TARGET_PREFIX), request.body
    has_form = request.named.get("content-type", "").lower().startswith(_FORM)
    query = request.target.partition("?")[2].encode("latin-1")
    form = query_codec.read_form(query, request.body if has_form else b"")
    if "Action" not in form:
        raise Fault("MissingAction", "a request needs an Action, or an X-Amz-Target header")
    # A HEAD, say, would take messages and be given none of them.
    if request.method not in ("GET", "POST"):
        raise Fault("UnsupportedOperation", "a Query request must be a GET or a POST")
    if (action := form["Action"]) in ("CreateQueue", "ListQueues") and _is_a_queues_path(
        request.target
    ):
        raise Fault("InvalidAction", f"{action} is not valid at a queue's URL; send it to /")
    return action, form
