"""The payloads that a MySQL server sends, without I/O."""

from collections.abc import Iterable
from functools import lru_cache
from struct import pack

from uniform.grammar.errors import Code, UniformError
from uniform.protocols.mysql.columns import TEXT
from uniform.protocols.mysql.packets import frame, length

# Status flags. The lowest bit says that a transaction is open.
AUTOCOMMIT, MORE_RESULTS = 2, 8

_ERRORS = {
    Code.SYNTAX: (1064, b"42000"),
    Code.UNSUPPORTED: (1235, b"42000"),
    Code.BAD_OPTION: (1064, b"42000"),
    Code.BAD_VALUE: (1366, b"HY000"),
    Code.NO_TABLE: (1146, b"42S02"),
    Code.NO_VARIABLE: (1193, b"HY000"),
    Code.NO_CONNECTION: (1094, b"HY000"),
    Code.NOT_FOUND: (1091, b"42000"),
    Code.EXISTS: (1050, b"42S01"),
    Code.IN_USE: (1451, b"23000"),
    Code.WRONG_TYPE: (1235, b"42000"),
    Code.TABLE_FULL: (1114, b"HY000"),
    Code.NO_ROOM: (1041, b"HY000"),
    Code.DUPLICATE_KEY: (1062, b"23000"),
    Code.OFFLINE: (1290, b"HY000"),
    Code.NOT_LEADER: (1290, b"HY000"),
    Code.LOOP: (1456, b"HY000"),
    Code.TOO_LARGE: (1153, b"08S01"),
    Code.TOO_MANY_WAITERS: (1226, b"42000"),
    Code.TOO_MANY_CONNECTIONS: (1040, b"08004"),
    Code.NO_LOGIN: (1045, b"28000"),
    Code.BAD_LOGIN: (1045, b"28000"),
    Code.BAD_SIGNATURE: (1366, b"HY000"),
    Code.DENIED: (1142, b"42000"),
    Code.INTERRUPTED: (1317, b"70100"),
    Code.CANNOT_LISTEN: (1081, b"08S01"),
    Code.PROTOCOL: (1835, b"HY000"),
    Code.INTERNAL: (1105, b"HY000"),
}


def ok(status: int, affected: int = 0, warnings: int = 0, insert_id: int = 0) -> bytes:
    return b"\0%b%b%b" % (length(affected), length(insert_id), pack("<HH", status, warnings))


@lru_cache(maxsize=64)
def framed_ok(status: int, affected: int, warnings: int, sequence: int) -> tuple[bytes, int]:
    return frame([ok(status, affected, warnings)], sequence)


def end(status: int, warnings: int = 0) -> bytes:
    return pack("<BHH", 0xFE, warnings, status)


def error(failure: UniformError) -> bytes:
    number, state = _ERRORS[failure.code]
    return pack("<BHc5s", 0xFF, number, b"#", state) + str(failure).encode(errors="replace")


def prepared(statement: int, parameters: int, status: int) -> list[bytes]:
    """Announces no columns: they depend on the rows, and clients read them at each execution."""
    announcement = pack("<BIHHxH", 0, statement, 0, parameters, 0)
    if not parameters:
        return [announcement]
    return [announcement, *[TEXT.definition("?")] * parameters, end(status)]


def field_list(names: Iterable[str], status: int) -> list[bytes]:
    return [*[TEXT.definition(name) + b"\xfb" for name in names], end(status)]
