"""The commands about the connection and the service."""

from fnmatch import fnmatchcase
from typing import Final

from uniform.actors.messages.requests import BeginBackup, Import, ReadBackup
from uniform.grammar import statements as st
from uniform.grammar.errors import Code, UniformError
from uniform.grammar.limits import MAX_NAME_CHARS
from uniform.protocols.resp import codec, steps
from uniform.protocols.resp.arguments import text_of, unknown_subcommand
from uniform.protocols.resp.info import REDIS_VERSION
from uniform.protocols.resp.parser import Words
from uniform.protocols.resp.steps import Execute, Local, Peer, Step

_CONFIG: Final = ("save", "appendonly")
_LONGEST_CONFIG_PATTERN: Final = 64
_SHUTDOWN_OPTIONS: Final = {b"NOSAVE", b"SAVE", b"NOW", b"FORCE"}


def ping(words: Words) -> Step:
    reply = codec.bulk(words[1]) if words[1:] else b"+PONG\r\n"
    return Execute(st.Ping(), lambda result, version: reply)


def shutdown(words: Words) -> Step:
    """The journal is synced whatever the options, as Redis's append-only file is."""
    options = {word.upper() for word in words[1:]}
    if options == {b"ABORT"}:
        raise UniformError(Code.BAD_VALUE, "No shutdown in progress.")
    if not options <= _SHUTDOWN_OPTIONS or options >= {b"SAVE", b"NOSAVE"}:
        raise UniformError(Code.SYNTAX, "syntax error")
    shutdown = st.Shutdown(must_save=b"SAVE" in options and b"FORCE" not in options)
    # Redis answers by closing, and its clients take any reply for a failure.
    return Execute(shutdown, lambda result, version: b"")


def backup(words: Words) -> Step:
    match words[1].upper(), words[2:]:
        case b"BEGIN", tables:
            return Execute(BeginBackup(list(map(text_of, tables))), steps.any_result)
        case b"READ", []:
            return Execute(ReadBackup(), steps.values)
    raise unknown_subcommand(words)


def import_lines(words: Words) -> Step:
    return Execute(Import(text_of(words[1]), words[2].splitlines()), steps.any_result)


def fixed(reply: bytes) -> Local:
    return lambda peer: reply


def echo(words: Words) -> Step:
    return fixed(codec.bulk(words[1]))


def auth(words: Words) -> Local:
    def log_in(peer: Peer) -> bytes:
        peer.session.log_in(
            text_of(words[1]) if len(words) == 3 else "default", words[-1], str.encode
        )
        return codec.OK

    return log_in


def hello(words: Words) -> Step:
    if words[1:] and words[1] not in (b"2", b"3"):
        return fixed(codec.error("unsupported protocol version", "NOPROTO"))
    extras: list[Local] = []
    rest = words[2:]
    while rest:
        if rest[0].upper() == b"AUTH" and len(rest) >= 3:
            extras.append(auth(rest[:3]))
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
            b"version": codec.bulk(REDIS_VERSION.encode()),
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


def client(words: Words) -> Step:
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
            return fixed(codec.OK)
    raise unknown_subcommand(words)


def config(words: Words) -> Step:
    if words[1].upper() != b"GET":
        raise unknown_subcommand(words)
    patterns = [text_of(word).lower() for word in words[2:] if len(word) <= _LONGEST_CONFIG_PATTERN]
    names = [name for name in _CONFIG if any(fnmatchcase(name, each) for each in patterns)]

    def tell(peer: Peer) -> bytes:
        values = {"save": b"", "appendonly": b"yes" if peer.session.context.journal.log else b"no"}
        return codec.mapping({n.encode(): codec.bulk(values[n]) for n in names}, peer.version)

    return tell


def time(words: Words) -> Step:
    def tell(peer: Peer) -> bytes:
        parts = divmod(round(peer.session.context.clock.wall_seconds() * 1e6), 1_000_000)
        return codec.array([codec.bulk(b"%d" % part) for part in parts])

    return tell
