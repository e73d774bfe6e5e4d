"""Redis commands, each a function from its words to a step. Anything else is a statement."""

import re
from collections.abc import Callable
from typing import Final

from uniform.actors.session import variables
from uniform.grammar import expressions as ex
from uniform.grammar import statements as st
from uniform.grammar.definitions import VARIABLES
from uniform.grammar.errors import Code, UniformError, brief, hint
from uniform.grammar.parsing.plans import PlanCache
from uniform.grammar.parsing.syntax import FIRST_WORDS, REFUSED_FIRST_WORDS, WORD
from uniform.protocols.resp import (
    codec,
    consumers,
    groups,
    keys,
    leases,
    lists,
    server,
    steps,
    streams,
)
from uniform.protocols.resp.arguments import text_of, unknown_subcommand, wrong_count
from uniform.protocols.resp.info import info
from uniform.protocols.resp.parser import Words
from uniform.protocols.resp.redis_names import LACKED, REFUSED, TRAITS
from uniform.protocols.resp.sentinel import role, sentinel
from uniform.protocols.resp.server import fixed
from uniform.protocols.resp.steps import Control, Execute, Step

_MOST_DESCRIBED: Final = 1000
_ANY_NUMBER: Final = 2**31

_STATEMENT_WORDS: Final = "|".join(FIRST_WORDS | REFUSED_FIRST_WORDS).encode()
_STATEMENT: Final = re.compile(rb"\s*(?:(?:%b)\b|/\*|--|#|//)" % _STATEMENT_WORDS, re.IGNORECASE)
_QUOTE: Final = re.compile(b"['\"]")
_WAS_QUOTED: Final = re.compile(r"#|--|/[/*]|\b0[0-9]")
_DATABASE_SWITCH: Final = re.compile(r"\s*SELECT\s+\d+\s*", re.IGNORECASE)
# A key and a value, where Uniform's own SET would have an = or a name that it knows.
_SETS_A_KEY: Final = re.compile(r"SET ++([^\s=@]++) ++(?!:?=)", re.IGNORECASE)
_SET_WORDS: Final = {
    *(*variables.DEFAULTS, *variables.OLD_NAMES, *VARIABLES),
    *("names", "character", "session", "local", "global", "transaction"),
}


def _command(words: Words) -> Step:
    match [word.upper() for word in words[1:2]]:
        case [b"DOCS"]:
            return lambda peer: codec.mapping({}, peer.version)
        case [b"COUNT"]:
            return fixed(codec.integer(len(COMMANDS)))
        case [] | [b"INFO"]:
            names = [word.upper() for word in words[2:]] or list(COMMANDS)
            if len(names) > _MOST_DESCRIBED:
                raise UniformError(Code.TOO_LARGE, f"COMMAND INFO takes {_MOST_DESCRIBED} names")
            return lambda peer: codec.array([_describe(name, peer.version) for name in names])
    raise unknown_subcommand(words)


def _describe(name: bytes, version: int) -> bytes:
    if (command := COMMANDS.get(name)) is None:
        return codec.null_bulk(version)
    arity = command.fewest if command.fewest == command.most else -command.fewest
    first, last, flags, categories = TRAITS.get(name, (0, 0, b"", b""))
    flags, categories = [
        codec.array([b"+%b\r\n" % word for word in listed.split()])
        for listed in (flags, categories)
    ]
    places = map(codec.integer, (first, last, min(first, 1)))
    # Tips, key specifications and subcommands. Without specifications, clients use the places.
    rest = [codec.array([])] * 3
    return codec.array(
        [codec.bulk(name.lower()), codec.integer(arity), flags, *places, categories, *rest]
    )


class Command:
    """The counts of words include the command's name."""

    def __init__(
        self,
        step: Callable[[Words], Step],
        fewest: int,
        most: int = _ANY_NUMBER,
        bare_words_only: bool = False,
    ) -> None:
        self.step, self.fewest, self.most = step, fewest, most
        # With quotes in it, it is the statement of the same name.
        self.bare_words_only = bare_words_only


COMMANDS: Final = {
    **dict.fromkeys((b"RPUSH", b"LPUSH"), Command(lists.push, 3)),
    **dict.fromkeys((b"RPUSHX", b"LPUSHX"), Command(lists.push_if_any, 3)),
    **dict.fromkeys((b"RPOP", b"LPOP"), Command(lists.pop, 2, 3)),
    **dict.fromkeys((b"BRPOP", b"BLPOP"), Command(lists.blocking_pop, 3)),
    b"LMPOP": Command(lists.pop_from_any, 4),
    b"BLMPOP": Command(lists.blocking_pop_from_any, 5),
    b"LMOVE": Command(lists.move, 5, 5),
    b"BLMOVE": Command(lists.blocking_move, 6, 6),
    b"RPOPLPUSH": Command(lists.move, 3, 3),
    b"BRPOPLPUSH": Command(lists.blocking_move, 4, 4),
    b"LLEN": Command(lists.length, 2, 2),
    b"LRANGE": Command(lists.range_of, 4, 4),
    b"LINDEX": Command(lists.index, 3, 3),
    b"LPOS": Command(lists.find, 3),
    b"LREM": Command(lists.remove, 4, 4),
    **dict.fromkeys((b"DEL", b"UNLINK"), Command(keys.delete, 2)),
    b"EXISTS": Command(keys.exists, 2),
    b"TYPE": Command(keys.type_of, 2, 2),
    b"KEYS": Command(keys.keys, 2, 2),
    b"SCAN": Command(keys.scan, 2),
    b"DBSIZE": Command(keys.size, 1, 1),
    b"XADD": Command(streams.add, 5),
    b"XDEL": Command(streams.delete, 3),
    b"XTRIM": Command(streams.trim, 4),
    b"XLEN": Command(streams.length, 2, 2),
    **dict.fromkeys((b"XRANGE", b"XREVRANGE"), Command(streams.range_of, 4)),
    b"XREADGROUP": Command(consumers.read, 7),
    b"XACK": Command(consumers.ack, 4),
    b"XPENDING": Command(consumers.pending, 3),
    b"XCLAIM": Command(consumers.claim, 6),
    b"XAUTOCLAIM": Command(consumers.claim_any, 6),
    b"XGROUP": Command(groups.xgroup, 2),
    b"XINFO": Command(groups.xinfo, 2),
    b"ACK": Command(leases.ack, 3, bare_words_only=True),
    b"NACK": Command(leases.nack, 3, bare_words_only=True),
    b"EXTEND": Command(leases.extend, 4, bare_words_only=True),
    b"INFO": Command(info, 1),
    b"TIME": Command(server.time, 1, 1),
    b"PING": Command(server.ping, 1, 2),
    b"ECHO": Command(server.echo, 2, 2),
    b"HELLO": Command(server.hello, 1, 7),
    b"AUTH": Command(server.auth, 2, 3),
    b"CLIENT": Command(server.client, 2),
    b"CONFIG": Command(server.config, 3, 34),
    b"COMMAND": Command(_command, 1),
    b"SHUTDOWN": Command(server.shutdown, 1),
    b"ROLE": Command(role, 1, 1),
    b"SENTINEL": Command(sentinel, 2),
    b"BACKUP": Command(server.backup, 2),
    b"IMPORT": Command(server.import_lines, 3, 3),
    b"QUIT": Command(lambda words: Control.QUIT, 1),
    b"MULTI": Command(lambda words: Control.MULTI, 1, 1),
    b"EXEC": Command(lambda words: Control.EXEC, 1, 1),
    b"DISCARD": Command(lambda words: Control.DISCARD, 1, 1),
}


def is_statement(line: bytes) -> bool:
    """Whether an inline request is to keep its quotes, and be parsed as a statement."""
    command = COMMANDS.get(line.split(None, 1)[0].upper())
    if command is None:
        return bool(_STATEMENT.match(line))
    return command.bare_words_only and bool(_QUOTE.search(line))


def is_http(words: Words) -> bool:
    """A web page can make a browser post to a loopback port, with commands in the body."""
    return words[0][:6].upper() in (b"POST", b"HOST:") or words[-1][:5] == b"HTTP/"


def command_named(name: bytes) -> Command | None:
    return COMMANDS.get(name) or COMMANDS.get(name[:16].upper())


def translate(words: Words, plans: PlanCache) -> Step:
    command = command_named(words[0])
    if command is None:
        return _statement(words, plans)
    try:
        if command.fewest <= len(words) <= command.most:
            return command.step(words)
    except UniformError as refusal:
        # As in Redis, a bad argument fails its own command, and not a transaction around it.
        quoted = command.bare_words_only and any(map(_QUOTE.search, words))
        return _statement(words, plans) if quoted else fixed(codec.error(refusal))
    return wrong_count(words[0])


def _statement(words: Words, plans: PlanCache) -> Step:
    if not (words[0].startswith(b"SELECT ") or _STATEMENT.match(words[0])):
        if is_http(words):
            return Control.HANG_UP
        name = text_of(b"".join(words[0].split(None, 1)[:1]))
        if reason := REFUSED.get(name.upper()):
            return UniformError(Code.UNSUPPORTED, f"{name.upper()} is refused: {reason}")
        if name.upper() in LACKED:
            return _lacked(name)
        advice = hint(name, [*FIRST_WORDS, *map(text_of, COMMANDS)])
        return UniformError(Code.UNSUPPORTED, f"unknown command '{brief(name)}'{advice}")
    text = text_of(b" ".join(words))
    if (sets := _SETS_A_KEY.match(text)) and sets[1].lower() not in _SET_WORDS:
        return _lacked("SET", hint(sets[1], [name.upper() for name in VARIABLES]))
    try:
        statement = plans.parse(text)
        if len(words) > 1:
            _refuse_lost_quotes(statement, text)
    except UniformError as refusal:
        return refusal.with_traceback(None)
    if type(statement) is st.Evaluate and _DATABASE_SWITCH.fullmatch(text):
        return fixed(codec.OK)
    return Execute(statement, steps.any_result)


def _lacked(name: str, advice: str = "") -> UniformError:
    """It opens as Redis's own error does, by which clients know to do without a command."""
    cause = f"unknown command '{name}': Uniform lacks this Redis command, and has only queues"
    return UniformError(Code.UNSUPPORTED, cause + advice)


def _refuse_lost_quotes(statement: st.Statement, text: str) -> None:
    """redis-cli unquotes words. Then `kind != mail` compares two columns, `007` is the number 7,
    and `a#b` starts a comment."""
    query = st.without_metadata(statement)
    suspects = []
    for test in ex.leaves(query.where if isinstance(query, st.Query) else None):
        match test:
            case ex.Compare(right=ex.Column(name)) | ex.Between(low=ex.Column(name)):
                suspects.append(name)
    for word in WORD.finditer(text) if _WAS_QUOTED.search(text) else ():
        if word.lastgroup and word.start() and _WAS_QUOTED.match(word[0]):
            suspects.append(word[0])
    if suspects:
        cause = f"{brief(suspects[0])} may have lost its quotes; send the statement as one argument"
        raise UniformError(Code.SYNTAX, cause)
