"""The commands on keys. A key is a stream, or a table that has a ready row."""

import re
from collections.abc import Callable
from fnmatch import translate
from typing import Final

from uniform.actors.messages.envelopes import Batch
from uniform.actors.messages.lists import DeleteKey, KeyType
from uniform.actors.messages.results import Affected, Result, Scalar
from uniform.actors.session.session import Session
from uniform.actors.shared.queue import Queue
from uniform.grammar.errors import Code, UniformError
from uniform.grammar.limits import MAX_PATTERN_CHARS
from uniform.grammar.statements import Show
from uniform.protocols.resp import codec
from uniform.protocols.resp.arguments import bad, integer, text_of
from uniform.protocols.resp.parser import Words
from uniform.protocols.resp.steps import Call, ForEachKey, Peer, Step

_NONE: Final = Scalar("type", "none")
# Where Redis's patterns differ from fnmatch's: an escape, and a class that is negated.
_SPECIAL: Final = re.compile(r"\\(.)|\[([!^]?)((?:\\.|[^\]\\])+)\]", re.DOTALL)


def delete(words: Words) -> Step:
    def count(results: list[Result]) -> bytes:
        return codec.integer(sum(each != Affected(0) for each in results))

    return ForEachKey([DeleteKey(text_of(key)) for key in dict.fromkeys(words[1:])], count)


def exists(words: Words) -> Step:
    def count(results: list[Result]) -> bytes:
        return codec.integer(sum(each != _NONE for each in results))

    return ForEachKey([KeyType(text_of(key)) for key in words[1:]], count)


def type_of(words: Words) -> Step:
    def name(results: list[Result]) -> bytes:
        found = results[0] if results else _NONE
        assert isinstance(found, Scalar)
        return f"+{found.value}\r\n".encode()

    return ForEachKey([KeyType(text_of(words[1]))], name)


def keys(words: Words) -> Step:
    matches = _matcher(words[1])

    async def run(peer: Peer) -> bytes:
        queues = [each for each in _candidates(peer.session) if matches(each.name)]
        return _names(list(await _types_of(peer.session, queues)))

    return Call(run)


def size(words: Words) -> Step:
    async def run(peer: Peer) -> bytes:
        return codec.integer(len(await _types_of(peer.session, _candidates(peer.session))))

    return Call(run)


def scan(words: Words) -> Step:
    """The cursor is a table's number, which no later table will have."""
    cursor, matches, most, kind = integer(words[1], 0, "invalid cursor"), _matcher(b"*"), 10, ""
    for at in range(2, len(words), 2):
        option = words[at].upper() if at + 1 < len(words) else b""
        if option == b"MATCH":
            matches = _matcher(words[at + 1])
        elif option == b"TYPE":
            kind = text_of(words[at + 1]).lower()
        elif option != b"COUNT" or (most := integer(words[at + 1])) < 1:
            raise bad()

    async def run(peer: Peer) -> bytes:
        left = [q for q in _candidates(peer.session) if q.number >= cursor and matches(q.name)]
        types = await _types_of(peer.session, left[:most])
        found = [name for name in types if kind in ("", types[name])]
        return codec.array(
            [codec.bulk(b"%d" % (left[most].number if left[most:] else 0)), _names(found)]
        )

    return Call(run)


def _names(names: list[str]) -> bytes:
    return codec.array([codec.bulk(name.encode()) for name in names])


def _candidates(session: Session) -> list[Queue]:
    """The tables that the client may know of, oldest first. A group is part of its stream."""
    session.check(Show("TABLES"))
    session.depend_on_definitions()
    if session.directory.refusal:
        raise session.directory.refusal()
    queues = sorted(session.directory.queues.values(), key=lambda queue: queue.number)
    return [q for q in queues if not q.options.group_of and session.grant.sees(q.name)]


async def _types_of(session: Session, queues: list[Queue]) -> dict[str, str]:
    """Of those that are keys."""
    routes, lists = session.directory.routes, [q.name for q in queues if not q.options.stream]
    batches = [(routes[name].table, Batch([KeyType(name)])) for name in lists]
    answers = dict(zip(lists, await session.mailbox.apply_at_once(batches)))
    types = {queue.name: "stream" if queue.options.stream else "list" for queue in queues}
    return {
        n: kind
        for n, kind in types.items()
        if n not in answers or answers[n] == [Scalar("type", kind)]
    }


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
