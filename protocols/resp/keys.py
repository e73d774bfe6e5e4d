"""The commands on keys. A key is a stream, or a table that has a ready row."""

import re
from collections.abc import Callable
from fnmatch import translate
from operator import attrgetter
from typing import Final

from uniform.actors.messages.lists import DeleteKey, KeyType
from uniform.actors.messages.results import Affected, Result, Scalar
from uniform.actors.session.session import Session
from uniform.actors.shared.queue import Queue
from uniform.grammar.errors import Code, UniformError
from uniform.grammar.limits import MAX_PATTERN_CHARS
from uniform.protocols.resp import codec
from uniform.protocols.resp.arguments import bad, integer, keys_in, text_of
from uniform.protocols.resp.parser import Words
from uniform.protocols.resp.steps import ForEachKey, Peer, Step

_NONE: Final = Scalar("type", "none")
# Where Redis's patterns differ from fnmatch's: an escape, and a class that is negated.
_SPECIAL: Final = re.compile(r"\\(.)|\[([!^]?)((?:\\.|[^\]\\])+)\]", re.DOTALL)


def delete(words: Words) -> Step:
    def count(results: list[Result]) -> bytes:
        return codec.integer(sum(each != Affected(0) for each in results))

    return ForEachKey([DeleteKey(key) for key in dict.fromkeys(keys_in(words[1:]))], count)


def exists(words: Words) -> Step:
    def count(results: list[Result]) -> bytes:
        return codec.integer(sum(each != _NONE for each in results))

    return ForEachKey([KeyType(key) for key in keys_in(words[1:])], count)


def type_of(words: Words) -> Step:
    def name(results: list[Result]) -> bytes:
        found = results[0] if results else _NONE
        assert isinstance(found, Scalar)
        return f"+{found.value}\r\n".encode()

    return ForEachKey([KeyType(text_of(words[1]))], name)


def keys(words: Words) -> Step:
    matches = _matcher(words[1])
    return lambda peer: _names([q.name for q in _keys_of(peer.session) if matches(q.name)])


def size(words: Words) -> Step:
    return lambda peer: codec.integer(len(_keys_of(peer.session)))


def scan(words: Words) -> Step:
    """The cursor is a table's number, which no later table will have."""
    cursor, matches, most, kind = integer(words[1], 0, "invalid cursor"), _matcher(b"*"), 10, b""
    for at in range(2, len(words), 2):
        option = words[at].upper() if at + 1 < len(words) else b""
        if option == b"MATCH":
            matches = _matcher(words[at + 1])
        elif option == b"TYPE":
            kind = words[at + 1].lower()
        elif option != b"COUNT" or (most := integer(words[at + 1])) < 1:
            raise bad()

    def is_wanted(queue: Queue) -> bool:
        is_of_kind = kind in (b"", b"stream" if queue.options.stream else b"list")
        return queue.number >= cursor and is_of_kind and bool(matches(queue.name))

    def answer(peer: Peer) -> bytes:
        left = sorted(filter(is_wanted, _keys_of(peer.session)), key=attrgetter("number"))
        onward = codec.bulk(b"%d" % (left[most].number if left[most:] else 0))
        return codec.array([onward, _names([queue.name for queue in left[:most]])])

    return answer


def _names(names: list[str]) -> bytes:
    return codec.array([codec.bulk(name.encode()) for name in names])


def _keys_of(session: Session) -> list[Queue]:
    if session.directory.refusal:
        raise session.directory.refusal()
    session.depend_on_definitions()
    session.depend_on_rows()
    return visible_keys(session)


def visible_keys(session: Session) -> list[Queue]:
    """It waits for no table. A group is part of its stream."""
    with_rows, grant = session.context.sizes.names_with_ready_rows(), session.grant
    return [
        queue
        for name, queue in session.directory.queues.items()
        if (queue.options.stream or (name in with_rows and not queue.options.group_of))
        and (grant.is_admin or grant.sees(name))
    ]


def _matcher(pattern: bytes) -> Callable[[str], object]:
    if len(pattern) > MAX_PATTERN_CHARS:
        raise UniformError(Code.TOO_LARGE, f"a pattern has up to {MAX_PATTERN_CHARS} bytes")
    return re.compile(translate(_SPECIAL.sub(_for_fnmatch, text_of(pattern)))).match


def _for_fnmatch(found: re.Match[str]) -> str:
    escaped, mark, members = found.groups()
    if escaped is not None:
        return f"[{escaped}]" if escaped in "*?[" else escaped
    members = re.sub(r"\\(.)", r"\1", members)
    return f"[!{members}]" if mark == "^" else f"[{members}{mark}]"
