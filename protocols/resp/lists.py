"""The commands on lists. Both ends are the same: a push appends, and a pop takes the oldest row."""

from typing import Final

from uniform.actors.messages.lists import FindValue, RemoveValue
from uniform.actors.messages.results import Affected, Positions, Rows, Scalar
from uniform.actors.session.deferring import refuse_in_transaction
from uniform.actors.session.execute import execute
from uniform.actors.session.list_moves import move_first
from uniform.actors.session.on_demand import with_key
from uniform.grammar.errors import UniformError
from uniform.grammar.statements import Count, Insert, Range, Select
from uniform.grammar.values import whole_number
from uniform.protocols.resp import codec, steps
from uniform.protocols.resp.arguments import bad, integer, keys_in, text_of, timeout
from uniform.protocols.resp.parser import Words
from uniform.protocols.resp.steps import Block, Call, Execute, Peer, Step

_NO_ROWS: Final = Rows([])
_NO_RANK: Final = (
    "RANK can't be zero: use 1 to start from the first match, 2 from the second ... "
    "or use negative to start from the end of the list"
)


def _whole(word: bytes, what: str, least: int = 0) -> int:
    return whole_number(word.decode(errors="replace"), what, least, 2**63 - 1)


def push(words: Words) -> Step:
    return Execute(Insert(text_of(words[1]), words[2:]), steps.new_lengths, makes_key=True)


def push_if_any(words: Words) -> Step:
    insert = Insert(text_of(words[1]), words[2:])

    async def run(peer: Peer) -> bytes:
        session = peer.session
        session.check_even_if_missing(insert)
        try:
            if await execute(session, Count(insert.table, is_of_a_list=True)) == steps.ZERO:
                return codec.integer(0)
        except UniformError as refusal:
            if session.takes_for_empty(refusal):
                return codec.integer(0)
            raise
        stored = await with_key(session, insert.table, False, lambda: execute(session, insert))
        return steps.new_lengths(stored, peer.version)  # type: ignore[arg-type]

    return Call(run, gives_rows=False)


def _pop_of(table: str, count: int) -> Select:
    return Select(table, limit=count, as_pushed=True)


def pop(words: Words) -> Step:
    if len(words) == 2:
        return Execute(_pop_of(text_of(words[1]), 1), steps.one_value, _NO_ROWS)
    count = _whole(words[2], "the count")
    if count == 0:
        return Execute(Count(text_of(words[1]), is_of_a_list=True), _nothing_popped, steps.ZERO)
    return Execute(_pop_of(text_of(words[1]), count), steps.values_or_null, _NO_ROWS)


def _nothing_popped(length: Scalar, version: int) -> bytes:
    return codec.array([]) if length.value else codec.null_array(version)


def blocking_pop(words: Words) -> Step:
    seconds = timeout(words[-1])
    return Block(
        [_pop_of(table, 1) for table in dict.fromkeys(keys_in(words[1:-1]))], seconds, False
    )


def pop_from_any(words: Words) -> Step:
    pops = _pops_named_in(words[1:])
    if len(pops) > 1 or (pops[0].limit or 0) > steps.MANY_ROWS:
        return Block(pops, 0, True)
    opening = b"*2\r\n" + codec.bulk(words[2])

    def shape(popped: Rows, version: int) -> bytes:
        return opening + steps.values(popped, version) if popped.rows else codec.null_array(version)

    return Execute(pops[0], shape, _NO_ROWS)


def blocking_pop_from_any(words: Words) -> Step:
    pops = _pops_named_in(words[2:])
    return Block(pops, timeout(words[1]), True)


def _pops_named_in(words: Words) -> list[Select]:
    keys = integer(words[0], 1, "numkeys should be greater than 0")
    tables, rest, count = words[1 : 1 + keys], words[1 + keys :], 1
    _check_ends(rest[:1] or [b""])
    if len(rest) > 2 and rest[1].upper() == b"COUNT":
        count = integer(rest[2], 1, "count should be greater than 0")
        del rest[1:3]
    if rest[1:]:
        raise bad()
    return [_pop_of(table, count) for table in dict.fromkeys(keys_in(tables))]


def _check_ends(words: Words) -> None:
    if not {word.upper() for word in words} <= {b"LEFT", b"RIGHT"}:
        raise bad()


def move(words: Words) -> Step:
    """LMOVE and RPOPLPUSH."""
    _check_ends(words[3:])
    return _move(words, 0)


def blocking_move(words: Words) -> Step:
    _check_ends(words[3:-1])
    return _move(words, timeout(words[-1]))


def _move(words: Words, seconds: float) -> Step:
    async def run(peer: Peer) -> bytes:
        session = peer.session
        refuse_in_transaction(session)
        value = await move_first(session, text_of(words[1]), text_of(words[2]), seconds)
        if value is not None:
            return codec.bulk(value)
        has_waited = seconds and session.may_wait
        return (codec.null_array if has_waited else codec.null_bulk)(peer.version)

    return Call(run, may_wait=seconds > 0)


def length(words: Words) -> Step:
    return Execute(Count(text_of(words[1]), is_of_a_list=True), steps.number, steps.ZERO)


def range_of(words: Words) -> Step:
    first, last = [_whole(word, "a position", -(2**63)) for word in words[2:]]
    return Execute(Range(text_of(words[1]), first, last), steps.values, _NO_ROWS)


def index(words: Words) -> Step:
    position = integer(words[2])
    return Execute(Range(text_of(words[1]), position, position), steps.one_value, _NO_ROWS)


def remove(words: Words) -> Step:
    request = RemoveValue(text_of(words[1]), words[3], integer(words[2]))
    return Execute(request, steps.affected, Affected(0))


def find(words: Words) -> Step:
    rank, count, compared = 1, None, 0
    for at in range(3, len(words), 2):
        option = words[at].upper() if at + 1 < len(words) else b""
        if option == b"RANK":
            if (rank := integer(words[at + 1])) == 0:
                raise bad(_NO_RANK)
        elif option == b"COUNT":
            count = integer(words[at + 1], 0, "COUNT can't be negative")
        elif option == b"MAXLEN":
            compared = integer(words[at + 1], 0, "MAXLEN can't be negative")
        else:
            raise bad()
    request = FindValue(text_of(words[1]), words[2], rank, 1 if count is None else count, compared)
    return Execute(request, _position if count is None else _positions, Positions([]))


def _position(found: Positions, version: int) -> bytes:
    return codec.integer(found.positions[0]) if found.positions else codec.null_bulk(version)


def _positions(found: Positions, version: int) -> bytes:
    return codec.array(list(map(codec.integer, found.positions)))
