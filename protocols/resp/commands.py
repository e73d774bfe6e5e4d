"""Redis commands, each a function from its words to a step. Anything else is a statement."""

import re
from collections.abc import Callable
from fnmatch import fnmatchcase
from typing import Final

from uniform.actors.messages.requests import BeginBackup, Import, ReadBackup
from uniform.actors.messages.results import Scalar
from uniform.actors.session import variables
from uniform.grammar import expressions as ex
from uniform.grammar import statements as st
from uniform.grammar.definitions import VARIABLES
from uniform.grammar.errors import Code, UniformError, brief, hint
from uniform.grammar.formats.receipts import checked_receipt
from uniform.grammar.limits import MAX_DURATION_MS, MAX_NAME_CHARS
from uniform.grammar.parsing.plans import PlanCache
from uniform.grammar.parsing.syntax import FIRST_WORDS, REFUSED_FIRST_WORDS, WORD
from uniform.grammar.statements import Insert, Select
from uniform.grammar.values import duration_ms, to_number, whole_number
from uniform.grammar.version import VERSION
from uniform.protocols.resp import codec, steps
from uniform.protocols.resp.parser import Words
from uniform.protocols.resp.redis_names import LACKED
from uniform.protocols.resp.sentinel import role, role_in, sentinel
from uniform.protocols.resp.steps import (
    Block,
    Control,
    Execute,
    Local,
    Peer,
    Step,
    new_lengths,
    one_value,
)

# Clients choose features by this; it is the oldest Redis whose list replies ours match.
_REDIS_VERSION: Final = "7.0.0"
_CONFIG: Final = ("save", "appendonly")
_LONGEST_CONFIG_PATTERN: Final = 64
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
_SHUTDOWN_OPTIONS: Final = {b"NOSAVE", b"SAVE", b"NOW", b"FORCE"}
# Redis counts a timeout in milliseconds, in 64 bits.
_LONGEST_TIMEOUT_SECONDS: Final = 2**63 // 1000


def text_of(word: bytes) -> str:
    return word.decode("utf-8", "surrogateescape")


def _integer(word: bytes, what: str, least: int = 0) -> int:
    return whole_number(word.decode(errors="replace"), what, least, 2**63 - 1)


def _milliseconds(word: bytes, what: str) -> int:
    return duration_ms(word.decode(errors="replace"), what)


def _push(words: Words) -> Step:
    return Execute(Insert(text_of(words[1]), words[2:]), new_lengths)


def _pop(words: Words) -> Step:
    if len(words) == 2:
        return Execute(Select(text_of(words[1]), limit=1, as_pushed=True), one_value)
    count = _integer(words[2], "the count")
    if count == 0:
        return Execute(st.Count(text_of(words[1])), _nothing_popped)
    return Execute(Select(text_of(words[1]), limit=count, as_pushed=True), steps.values_or_null)


def _nothing_popped(length: Scalar, version: int) -> bytes:
    return codec.array([]) if length.value else codec.null_array(version)


def _blocking_pop(words: Words) -> Step:
    seconds = to_number(text_of(words[-1]))
    if seconds is None or seconds > _LONGEST_TIMEOUT_SECONDS:
        raise UniformError(Code.BAD_VALUE, "timeout is not a float or out of range")
    if seconds < 0:
        raise UniformError(Code.BAD_VALUE, "timeout is negative")
    selects = [
        Select(text_of(table), limit=1, as_pushed=True) for table in dict.fromkeys(words[1:-1])
    ]
    # Clients say "for ever" with 0, or with the largest number that they have.
    return Block(selects, float(seconds if 0 < seconds <= MAX_DURATION_MS // 1000 else "inf"))


def _length(words: Words) -> Step:
    return Execute(st.Count(text_of(words[1])), steps.number)


def _range(words: Words) -> Step:
    first, last = [_integer(word, "a position", -(2**63)) for word in words[2:]]
    return Execute(st.Range(text_of(words[1]), first, last), steps.values)


def _ack(words: Words) -> Step:
    return Execute(st.Ack(text_of(words[1]), list(map(checked_receipt, words[2:]))), steps.affected)


def _nack(words: Words) -> Step:
    receipts, delay, error = words[2:], None, ""
    if (
        len(receipts) > 1
        and receipts[-1].upper() == b"UNTRIED"
        and receipts[-2].upper() != b"ERROR"
    ):
        checked = list(map(checked_receipt, receipts[:-1]))
        return Execute(st.Nack(text_of(words[1]), checked, is_untried=True), steps.affected)
    while len(receipts) > 2:
        option = receipts[-2].upper()
        if option == b"DELAY" and delay is None:
            delay = _milliseconds(receipts[-1], "DELAY")
        elif option == b"ERROR" and not error:
            error = receipts[-1].decode(errors="replace")
        else:
            break
        del receipts[-2:]
    checked = list(map(checked_receipt, receipts))
    return Execute(st.Nack(text_of(words[1]), checked, delay, error=error), steps.affected)


def _extend(words: Words) -> Step:
    receipts, ms = (
        list(map(checked_receipt, words[2:-1])),
        _milliseconds(words[-1], "EXTEND's time"),
    )
    return Execute(st.Extend(text_of(words[1]), receipts, ms), steps.affected)


def _ping(words: Words) -> Step:
    reply = codec.bulk(words[1]) if words[1:] else b"+PONG\r\n"
    return Execute(st.Ping(), lambda result, version: reply)


def _shutdown(words: Words) -> Step:
    """The journal is synced whatever the options, as Redis's append-only file is."""
    options = {word.upper() for word in words[1:]}
    if options == {b"ABORT"}:
        raise UniformError(Code.BAD_VALUE, "No shutdown in progress.")
    if not options <= _SHUTDOWN_OPTIONS or options >= {b"SAVE", b"NOSAVE"}:
        raise UniformError(Code.SYNTAX, "syntax error")
    shutdown = st.Shutdown(must_save=b"SAVE" in options and b"FORCE" not in options)
    # Redis answers by closing, and its clients take any reply for a failure.
    return Execute(shutdown, lambda result, version: b"")


def _backup(words: Words) -> Step:
    match words[1].upper(), words[2:]:
        case b"BEGIN", tables:
            return Execute(BeginBackup(list(map(text_of, tables))), steps.any_result)
        case b"READ", []:
            return Execute(ReadBackup(), steps.values)
    raise _unknown_subcommand(words)


def _import(words: Words) -> Step:
    return Execute(Import(text_of(words[1]), words[2].splitlines()), steps.any_result)


def _fixed(reply: bytes) -> Local:
    return lambda peer: reply


def _echo(words: Words) -> Step:
    return _fixed(codec.bulk(words[1]))


def _auth(words: Words) -> Local:
    def log_in(peer: Peer) -> bytes:
        peer.session.log_in(
            text_of(words[1]) if len(words) == 3 else "default", words[-1], str.encode
        )
        return codec.OK

    return log_in


def _hello(words: Words) -> Step:
    if words[1:] and words[1] not in (b"2", b"3"):
        return _fixed(codec.error("unsupported protocol version", "NOPROTO"))
    extras: list[Local] = []
    rest = words[2:]
    while rest:
        if rest[0].upper() == b"AUTH" and len(rest) >= 3:
            extras.append(_auth(rest[:3]))
            del rest[:3]
        elif rest[0].upper() == b"SETNAME" and len(rest) >= 2:
            extras.append(_set_name(rest[1]))
            del rest[:2]
        else:
            raise UniformError(Code.SYNTAX, "HELLO takes a version, then AUTH or SETNAME")

    def greet(peer: Peer) -> bytes:
        for extra in extras:
            extra(peer)
        peer.session.check(st.Version())
        peer.version = int(words[1]) if words[1:] else peer.version
        facts = {
            b"server": codec.bulk(b"uniform"),
            b"version": codec.bulk(_REDIS_VERSION.encode()),
            b"proto": codec.integer(peer.version),
            b"id": codec.integer(peer.session.mailbox.number),
            b"mode": codec.bulk(b"standalone"),
            b"role": codec.bulk(b"replica" if peer.session.directory.refusal else b"master"),
            b"modules": codec.array([]),
        }
        return codec.mapping(facts, peer.version)

    return greet


def _set_name(name: bytes) -> Local:
    if len(name) > MAX_NAME_CHARS:
        raise UniformError(Code.TOO_LARGE, f"a client's name has up to {MAX_NAME_CHARS} bytes")

    def set_name(peer: Peer) -> bytes:
        peer.client_name = name
        return codec.OK

    return set_name


def _client(words: Words) -> Step:
    match words[1].upper(), words[2:]:
        case b"SETNAME", [name]:
            return _set_name(name)
        case b"GETNAME", []:
            return lambda peer: (
                codec.bulk(peer.client_name) if peer.client_name else codec.null_bulk(peer.version)
            )
        case b"ID", []:
            return lambda peer: codec.integer(peer.session.mailbox.number)
        case b"SETINFO", [_, _]:
            return _fixed(codec.OK)
    raise _unknown_subcommand(words)


def _config(words: Words) -> Step:
    if words[1].upper() != b"GET":
        raise _unknown_subcommand(words)
    patterns = [text_of(word).lower() for word in words[2:] if len(word) <= _LONGEST_CONFIG_PATTERN]
    names = [name for name in _CONFIG if any(fnmatchcase(name, each) for each in patterns)]

    def tell(peer: Peer) -> bytes:
        values = {"save": b"", "appendonly": b"yes" if peer.session.context.journal.log else b"no"}
        return codec.mapping({n.encode(): codec.bulk(values[n]) for n in names}, peer.version)

    return tell


def _info(words: Words) -> Step:
    def inform(peer: Peer) -> bytes:
        uptime = peer.session.context.status()["Uptime"]
        lines = (
            *("# Server", f"redis_version:{_REDIS_VERSION}", f"uniform_version:{VERSION}"),
            *("redis_mode:standalone", f"uptime_in_seconds:{uptime}", ""),
            *("# Persistence", "loading:0", "", "# Replication"),
            *(f"role:{role_in(peer.session.context)}", ""),
        )
        return codec.bulk("\r\n".join(lines).encode())

    return inform


def _command(words: Words) -> Step:
    match [word.upper() for word in words[1:2]]:
        case [b"DOCS"]:
            return lambda peer: codec.mapping({}, peer.version)
        case [b"COUNT"]:
            return _fixed(codec.integer(len(COMMANDS)))
        case [] | [b"INFO"]:
            names = [word.upper() for word in words[2:]] or list(COMMANDS)
            if len(names) > _MOST_DESCRIBED:
                raise UniformError(Code.TOO_LARGE, f"COMMAND INFO takes {_MOST_DESCRIBED} names")
            return lambda peer: codec.array([_describe(name, peer.version) for name in names])
    raise _unknown_subcommand(words)


def _describe(name: bytes, version: int) -> bytes:
    if (command := COMMANDS.get(name)) is None:
        return codec.null_bulk(version)
    arity = command.fewest if command.fewest == command.most else -command.fewest
    last_key = -2 if command.step is _blocking_pop else 1
    has_keys = command.step in _TRAITS
    keys = map(codec.integer, (1, last_key, 1) if has_keys else (0, 0, 0))
    flags, categories = [
        codec.array([b"+%b\r\n" % word for word in listed.split()])
        for listed in _TRAITS.get(command.step, (b"", b""))
    ]
    # Tips, key specifications and subcommands. Without specifications, clients use `keys`.
    rest = [codec.array([])] * 3
    return codec.array(
        [codec.bulk(name.lower()), codec.integer(arity), flags, *keys, categories, *rest]
    )


def _unknown_subcommand(words: Words) -> UniformError:
    cause = f"unknown subcommand '{brief(text_of(words[1]))}' of {text_of(words[0]).upper()}"
    return UniformError(Code.UNSUPPORTED, cause)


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
    b"RPUSH": Command(_push, 3),
    b"LPUSH": Command(_push, 3),
    b"RPOP": Command(_pop, 2, 3),
    b"LPOP": Command(_pop, 2, 3),
    b"BRPOP": Command(_blocking_pop, 3),
    b"BLPOP": Command(_blocking_pop, 3),
    b"LLEN": Command(_length, 2, 2),
    b"LRANGE": Command(_range, 4, 4),
    b"ACK": Command(_ack, 3, bare_words_only=True),
    b"NACK": Command(_nack, 3, bare_words_only=True),
    b"EXTEND": Command(_extend, 4, bare_words_only=True),
    b"PING": Command(_ping, 1, 2),
    b"ECHO": Command(_echo, 2, 2),
    b"HELLO": Command(_hello, 1, 7),
    b"AUTH": Command(_auth, 2, 3),
    b"CLIENT": Command(_client, 2),
    b"CONFIG": Command(_config, 3, 34),
    b"INFO": Command(_info, 1),
    b"COMMAND": Command(_command, 1),
    b"SHUTDOWN": Command(_shutdown, 1),
    b"ROLE": Command(role, 1, 1),
    b"SENTINEL": Command(sentinel, 2),
    b"BACKUP": Command(_backup, 2),
    b"IMPORT": Command(_import, 3, 3),
    b"QUIT": Command(lambda words: Control.QUIT, 1),
    b"MULTI": Command(lambda words: Control.MULTI, 1, 1),
    b"EXEC": Command(lambda words: Control.EXEC, 1, 1),
    b"DISCARD": Command(lambda words: Control.DISCARD, 1, 1),
}
# The flags and ACL categories of the commands on tables, by which clients route and retry them.
_TRAITS: Final[dict[Callable[[Words], Step], tuple[bytes, bytes]]] = {
    _push: (b"write denyoom fast", b"@write @list @fast"),
    **dict.fromkeys((_pop, _ack, _nack, _extend), (b"write fast", b"@write @list @fast")),
    _blocking_pop: (b"write noscript blocking", b"@write @list @slow @blocking"),
    _length: (b"readonly fast", b"@read @list @fast"),
    _range: (b"readonly", b"@read @list @slow"),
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
        return _statement(words, plans) if quoted else _fixed(codec.error(refusal))
    cause = f"wrong number of arguments for '{text_of(words[0]).lower()}' command"
    return UniformError(Code.SYNTAX, cause)


def _statement(words: Words, plans: PlanCache) -> Step:
    if not (words[0].startswith(b"SELECT ") or _STATEMENT.match(words[0])):
        if is_http(words):
            return Control.HANG_UP
        name = text_of(b"".join(words[0].split(None, 1)[:1]))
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
        return _fixed(codec.OK)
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
