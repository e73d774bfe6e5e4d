"""The Query protocol, without I/O: a form comes in, and XML goes out."""

import re
from collections.abc import Iterator
from functools import partial
from typing import Any, TypeAlias
from urllib.parse import parse_qsl

import msgspec

from uniform.grammar.errors import brief
from uniform.grammar.sqs_faults import Fault
from uniform.protocols.sqs.contents import NOT_XML
from uniform.protocols.sqs.errors import SqsError
from uniform.protocols.sqs.shapes import SqsReply, SqsShape, checked
from uniform.protocols.web.responses import Response

# A form, taken apart at the dots in its names.
_Tree: TypeAlias = dict[str, "_Tree | str"]

_NAMESPACE = "http://queue.amazonaws.com/doc/2012-11-05/"
_MOST_FIELDS, _DEEPEST = 5000, 8
# What each member is called on the wire. A map also has a name for its keys.
MAPS = {
    "Attributes": ("Attribute", "Name"),
    "MessageAttributes": ("MessageAttribute", "Name"),
    "MessageSystemAttributes": ("MessageSystemAttribute", "Name"),
    "Tags": ("Tag", "Key"),
}
_LISTS = {
    "AttributeName": "AttributeNames",
    "MessageAttributeName": "MessageAttributeNames",
    "MessageSystemAttributeName": "MessageSystemAttributeNames",
    "TagKey": "TagKeys",
    "AWSAccountId": "AWSAccountIds",
    "ActionName": "Actions",
    "StringListValue": "StringListValues",
    "BinaryListValue": "BinaryListValues",
    "SendMessageBatchRequestEntry": "Entries",
    "DeleteMessageBatchRequestEntry": "Entries",
    "ChangeMessageVisibilityBatchRequestEntry": "Entries",
}
# Some SDKs use the member's own name, and that is also how an empty list is sent.
_MAP_NAMES = {name: member for member, (wire, _) in MAPS.items() for name in (wire, member)}
_LIST_NAMES = _LISTS | {member: member for member in _LISTS.values()}
_ITEM_NAMES = {
    "QueueUrls": "QueueUrl",
    "queueUrls": "QueueUrl",
    "Messages": "Message",
    "Failed": "BatchResultErrorEntry",
}
_is_index = re.compile(r"[1-9][0-9]{0,8}").fullmatch


def read_form(*encoded: bytes) -> dict[str, str]:
    """Of a name that is given twice, the first counts."""
    try:
        text = b"&".join(encoded).decode()
        pairs = parse_qsl(text, True, errors="strict", max_num_fields=_MOST_FIELDS)
    except ValueError:
        raise _malformed(f"it is not UTF-8, or has over {_MOST_FIELDS} fields") from None
    if re.search("%(?![0-9A-Fa-f]{2})", text):
        raise _malformed("a % is not followed by two hexadecimal digits")
    return dict(reversed(pairs))


def read(shape: type[SqsShape], form: dict[str, str]) -> Any:
    members = _members(_tree(form))
    if "Tags" in members:
        members["tags"] = members["Tags"]
    return checked(partial(msgspec.convert, type=shape, strict=False), members)


def _tree(form: dict[str, str]) -> _Tree:
    root: _Tree = {}
    for name, value in form.items():
        *path, last = name.split(".", _DEEPEST)
        branch: _Tree | str = root
        for step in path:
            branch = branch if isinstance(branch, str) else branch.setdefault(step, {})
        if isinstance(branch, str) or last in branch or len(path) == _DEEPEST:
            raise _malformed(f"{brief(name)} clashes with another name, or has too many parts")
        branch[last] = value
    return root


def _members(tree: _Tree | str) -> Any:
    if isinstance(tree, str):
        return tree
    members: dict[str, Any] = {}
    for name, branch in tree.items():
        if member := _MAP_NAMES.get(name):
            members.setdefault(member, {}).update(_map(name, branch, MAPS[member][1]))
        elif member := _LIST_NAMES.get(name):
            members.setdefault(member, []).extend(map(_members, _items(name, branch)))
        else:
            members[name] = _members(branch)
    return members


def _map(name: str, branch: _Tree | str, key: str) -> dict[str, Any]:
    found: dict[str, Any] = {}
    is_unindexed = isinstance(branch, dict) and branch.keys() <= {key, "Value"}
    for pair in [branch] if is_unindexed else _items(name, branch):
        if isinstance(pair, str) or not isinstance(text := pair.get(key), str):
            raise _malformed(f"each {name} needs a {key}")
        if "Value" in pair:
            found.setdefault(text, _members(pair["Value"]))
    return found


def _items(name: str, branch: _Tree | str) -> list[_Tree | str]:
    if isinstance(branch, str):
        return [branch] if branch else []
    for index in branch:
        if not _is_index(index):
            raise _malformed(f"{name} is numbered from 1, and cannot be {name}.{brief(index)}")
    return [branch[index] for index in sorted(branch, key=int)]


def _malformed(cause: str) -> Fault:
    return Fault("MalformedQueryString", f"the form cannot be read: {cause}")


def answer(action: str, reply: SqsReply | None, request_id: str) -> Response:
    result = "" if reply is None else _element(f"{action}Result", _children(reply, action))
    metadata = _element("ResponseMetadata", _element("RequestId", request_id))
    return _document(200, f"{action}Response", result + metadata, request_id)


def refuse(error: SqsError, request_id: str) -> Response:
    parts = {"Type": error.blames, "Code": error.code, "Message": error.message, "Detail": ""}
    content = _children({"Error": parts, "RequestId": request_id}, "")
    response = _document(error.status, "ErrorResponse", content, request_id)
    response.headers += error.headers
    return response


def _document(status: int, root: str, content: str, request_id: str) -> Response:
    """With no spacing, which some parsers take for content."""
    text = f'<?xml version="1.0"?><{root} xmlns="{_NAMESPACE}">{content}</{root}>'
    headers = [("Content-Type", "text/xml"), ("x-amzn-RequestId", request_id)]
    return Response(status, headers, text.encode())


def _children(members: SqsReply, action: str) -> str:
    return "".join(
        _element(name, _content(value, action)) for name, value in _flat(members, action)
    )


def pairs_of(name: str, entries: dict[str, Any]) -> list[SqsReply]:
    """A member that is a map, as the Query protocol has it."""
    return [{MAPS[name][1]: key, "Value": value} for key, value in entries.items()]


def _flat(members: SqsReply, action: str) -> Iterator[tuple[str, Any]]:
    for name, value in members.items():
        if name in MAPS:
            yield from ((MAPS[name][0], pair) for pair in pairs_of(name, value))
        elif isinstance(value, list):
            yield from ((_ITEM_NAMES.get(name, f"{action}ResultEntry"), each) for each in value)
        else:
            yield name, value


def _content(value: Any, action: str) -> str:
    if isinstance(value, str):
        text = NOT_XML.sub("\ufffd", value).replace("&", "&amp;").replace("<", "&lt;")
        # A parser would turn a plain carriage return into a line feed.
        return text.replace(">", "&gt;").replace("\r", "&#xD;")
    if isinstance(value, (dict, SqsShape)):
        return _children(value if isinstance(value, dict) else msgspec.to_builtins(value), action)
    return str(value).lower()


def _element(name: str, content: str) -> str:
    return f"<{name}>{content}</{name}>"
